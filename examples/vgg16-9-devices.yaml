# VGG16 on 9 devices, as in Hadidi et al. (2018): eight nodes and the initializer.
#   layerline run --config examples/vgg16-9-devices.yaml sample
model: vgg16
roles:
  block1:
    until: block1
    nodes: [127.0.0.1:7121]
  block234:
    until: block4
    nodes: [127.0.0.1:7122, 127.0.0.1:7123, 127.0.0.1:7124]
  block5:
    until: block5
    nodes: [127.0.0.1:7125]
  fc1:
    until: fc1
    shards: [127.0.0.1:7126, 127.0.0.1:7127]
  fc2:
    nodes: [127.0.0.1:7128]
