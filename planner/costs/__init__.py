"""The cost model: how a layout would run on measured nodes. No I/O, no threads and no clock."""
