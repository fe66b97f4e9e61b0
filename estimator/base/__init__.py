"""What every layer uses and none owns: errors, arrays, formulas, typed numbers and tables."""
