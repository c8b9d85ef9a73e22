"""Choosing roles for a config: measure the nodes, search, and check the result."""
