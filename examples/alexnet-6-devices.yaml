# AlexNet on 6 devices, as in Hadidi et al. (2018): five nodes and the initializer.
# No trained weights are published for it, so name your own file or ask for random ones:
#   layerline run --config examples/alexnet-6-devices.yaml --weights random sample
model: alexnet
roles:
  block1:
    until: flatten
    nodes: [127.0.0.1:7131, 127.0.0.1:7132]     # with one of them, it is the 5-device layout
  block2:
    until: fc1
    shards: [127.0.0.1:7133, 127.0.0.1:7134]
  block3:
    nodes: [127.0.0.1:7135]
