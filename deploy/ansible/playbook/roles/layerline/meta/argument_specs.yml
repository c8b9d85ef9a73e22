---
argument_specs:
  main:
    short_description: Check a host, and install Layerline beside the version that runs there
    options:
      layerline_python:
        description: The host's Python, 3.11 or later.
        type: str
        default: /usr/bin/python3
      layerline_wait:
        description: Seconds that a host gets to be back at work, before it is switched back.
        type: int
        default: 300
      layerline_extras:
        description: Layerline's extras that this host needs. `layerline deploy ansible` writes it.
        type: list
        elements: str
        default: []
      layerline_nodes:
        description: The nodes on this host. `layerline deploy ansible` writes it.
        type: list
        elements: dict
        required: true
      layerline_cluster:
        description: What all hosts share. `layerline deploy ansible` writes it.
        type: dict
        required: true
