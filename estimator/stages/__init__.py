"""A stage is a number of steps, the tokens in one, and that step's timed phases."""
