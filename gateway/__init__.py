"""Serving pipelines to other programs, and showing them to people.

A new HTTP route is a file here (or a folder, for a whole protocol) whose function makes its routes
from the `Registry`, and a line in `server._app`. classify.py is the smallest example.
"""
