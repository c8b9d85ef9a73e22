"""The pipeline: handing out slices, dispatching frames and collecting results."""
