# VGG16 on 11 devices, as in Hadidi et al. (2018): ten nodes and the initializer.
#   layerline run --config examples/vgg16-11-devices.yaml sample
model: vgg16
roles:
  block12345:
    until: block5
    nodes:
      - 127.0.0.1:7111
      - 127.0.0.1:7112
      - 127.0.0.1:7113
      - 127.0.0.1:7114
      - 127.0.0.1:7115
      - 127.0.0.1:7116
      - 127.0.0.1:7117
  fc1:
    until: fc1
    shards: [127.0.0.1:7118, 127.0.0.1:7119]    # 2,048 units each
  fc2:
    nodes: [127.0.0.1:7120]
