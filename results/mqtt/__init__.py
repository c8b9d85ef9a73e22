"""--mqtt: telling other software when a label appears in a source or leaves it."""
