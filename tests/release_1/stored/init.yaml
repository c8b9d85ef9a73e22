model: tiny.onnx

# Every node holds the whole model. If it fits them, this gives the most frames a second.
roles:
  whole:
    nodes: 2  # `layerline run` starts this many here; or list addresses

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
