"""From a language model's weights to its graph, one tensor at a time and without PyTorch.

folder.py and gguf_file.py each read a Checkpoint. graph.py builds the graph from either.
"""
