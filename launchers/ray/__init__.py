"""Nodes as actors on a Ray cluster."""
