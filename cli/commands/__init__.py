"""A file or a folder for each command. Each is imported only when it is called."""
