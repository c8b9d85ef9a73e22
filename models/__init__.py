"""Importing a model, and compiling it with its roles to a deployment."""
