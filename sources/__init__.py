"""Files, videos and cameras as frames. feed.py says where a new kind of source goes."""
