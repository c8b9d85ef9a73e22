"""The command line: the commands, their shared options, and terminal output."""
