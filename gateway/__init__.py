"""Serving pipelines to other programs, and showing them to people."""
