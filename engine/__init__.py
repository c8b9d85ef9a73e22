"""Running a graph, on one machine."""
