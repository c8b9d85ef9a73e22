"""What a model's outputs mean. A new task is a file here, and a line in `choose.TASKS`."""
