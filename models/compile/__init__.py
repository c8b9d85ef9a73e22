"""From a Model and its roles to a Deployment. compiler.py runs the passes, a file or folder each.

A new lossy codec is named in core/values.py, and gets its ONNX nodes in codec_graphs.py.
"""
