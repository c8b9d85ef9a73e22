"""`layerline plan`."""
