# A small language model over three nodes on this machine: `make demo-chat`.
model: hf:HuggingFaceTB/SmolLM2-135M-Instruct

roles:
  front: {until: layers.10, nodes: 1}
  middle: {until: layers.22, nodes: 1}
  back: {nodes: 1}
