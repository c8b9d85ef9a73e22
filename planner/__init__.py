"""The cost model and the search: measurements in, roles out. No I/O, threads or clock."""
