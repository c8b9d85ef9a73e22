"""The initializer's decisions: what is sent, when and where. No I/O, no threads and no clock."""
