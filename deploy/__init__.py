"""Starting nodes."""
