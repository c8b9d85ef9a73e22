"""The monitor: a page that shows a pipeline at work."""
