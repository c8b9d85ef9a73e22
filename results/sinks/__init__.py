"""Files and folders that results are written to."""
