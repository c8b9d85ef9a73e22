"""A node's decisions: what to join, refuse, run and send on. No I/O, no threads and no clock."""
