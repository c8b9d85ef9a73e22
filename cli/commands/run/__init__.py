"""`layerline run` and `layerline initializer`."""
