"""Comparing the cut model with the uncut one, and with the truth."""
