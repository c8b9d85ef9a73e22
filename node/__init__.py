"""The server that joins tensors, runs slices and forwards their outputs."""
