"""Outputs read as labels, and the files that they are written to."""
