model: tiny.onnx
input:
  scale: 1/255
labels: labels.txt
roles:
  front:
    until: flatten
    nodes: 1
  back:
    nodes: 1
