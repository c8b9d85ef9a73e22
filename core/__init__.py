"""What every package shares. Nothing here knows a model, a node or a command."""
