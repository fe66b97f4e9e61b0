"""A model as a list of blocks, and the ways to arrive at one."""
