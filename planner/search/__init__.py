"""The search for the best layout. No I/O, no threads and no clock."""
