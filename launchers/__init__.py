"""Starting nodes for a run, and stopping them after it."""
