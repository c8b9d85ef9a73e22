model: tiny.onnx
key: cluster.key  # every node needs a copy; keep it secret

# Every node holds the whole model. If it fits them, this gives the most frames a second.
roles:
  whole:
    nodes:
      - pi1.example:12345
      - pi2.example:7102

# If it does not, `layerline plan --output planned.yaml` measures the nodes and cuts the model.
# To cut it yourself, choose a layer from `layerline inspect tiny.onnx`
# and divide the nodes among roles:
#
# roles:
#   front:
#     until: LAYER
#     nodes: [pi1.local, pi2.local]
#   back:
#     nodes: [pi3.local]
