"""`layerline verify`."""
