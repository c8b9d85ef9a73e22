"""Other programs, run for comparison."""
