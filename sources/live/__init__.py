"""Cameras and streams: sources that do not wait for the pipeline. A file for each kind."""
