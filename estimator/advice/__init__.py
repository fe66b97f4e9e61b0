"""What to change in a job to make it cheaper, or to make it fit. Each piece of advice is a whole estimate."""
