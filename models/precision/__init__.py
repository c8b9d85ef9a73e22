"""`precision`: from a Model to one with other numbers and the same layer names, before any cut.

lower.py runs the steps. For int8 they are, in order:

    widen.py        float16 becomes float32, in an opset that has a scale for each channel
    fold.py         normalisations and biases go into the convolutions before them
    scheme.py       which layers and tensors can take 8 bits
    calibrate.py    the range of each tensor, on the user's frames
    sensitivity.py  which convolutions stay in float all the same
    qdq.py          QuantizeLinear and DequantizeLinear nodes, which every engine fuses

`half` changes no graph. It is a setting of each node's engine.
"""
