"""Measuring the nodes, their links and the initializer, for the planner."""
