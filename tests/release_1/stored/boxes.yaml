model: patches.onnx
roles:
  whole:
    nodes: 1
