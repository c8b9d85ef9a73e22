"""A rollout over SSH, as systemd services."""
