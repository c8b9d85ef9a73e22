model: resnet18            # or vgg16, alexnet, resnet50: this file fits all four
roles:
  conv:
    until: flatten         # the last layer of this role
    nodes: [127.0.0.1:7101, 127.0.0.1:7102]    # replicas, taken in turn
  fc1:
    until: fc1
    shards:                # each computes a share of the layer; a list holds replicas
      - 127.0.0.1:7103
      - 127.0.0.1:7104
  fc2:                     # no `until`: joins the shards and runs the rest
    nodes: [127.0.0.1:7105]
