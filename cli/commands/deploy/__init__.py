"""`layerline deploy`."""
