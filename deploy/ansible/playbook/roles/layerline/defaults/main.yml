---
layerline_python: /usr/bin/python3
layerline_wait: 300
layerline_extras: []
