"""Fit the constants to the measured runs, and test them out of sample. Only `calibrate` needs this package."""
