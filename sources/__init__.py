"""Files, videos and cameras as frames, and fitting a picture to the model."""
