"""What the user said, as keys and links; and the setup, which is that with its defaults chosen."""
