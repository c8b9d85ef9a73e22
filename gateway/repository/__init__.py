"""Loading, changing, unloading and uploading models."""
