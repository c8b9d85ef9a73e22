"""cluster.yaml: its types, loading, checking and writing."""
