"""Small models of each kind that int8 treats apart, with frames to calibrate and judge them on."""

import numpy as np
from onnx import TensorProto

from .graphs import Sketch

SIDE = 16


def convolution(sketch, x, inputs, units, name, size=3, group=1, **attributes):
    kernel = sketch.normal(units, inputs // group, size, size, fan_in=inputs // group * size**2 / 2)
    bias, pads = sketch.normal(units) / 10, [size // 2] * 4
    return sketch.add("Conv", x, kernel, bias, name=name, group=group, pads=pads, **attributes)


def residual_net(opset=17):
    """A classifier with a normalisation, a depthwise and a grouped layer, a skip and a pool."""
    sketch = Sketch()
    x = convolution(sketch, sketch.input("input", ["batch", 3, SIDE, SIDE]), 3, 16, "stem")
    gain, shift, mean = (sketch.normal(16) / 5 + offset for offset in (1, 0, 0))
    x = sketch.add("BatchNormalization", x, gain, shift, mean, np.ones(16, np.float32), name="norm")
    x = sketch.add("Relu", x, name="relu")
    y = sketch.add("Relu", convolution(sketch, x, 16, 16, "depthwise", group=16))
    y = convolution(sketch, y, 16, 16, "pointwise", size=1)
    x = sketch.add("Relu", sketch.add("Add", x, y, name="skip"))
    x = sketch.add("Relu", convolution(sketch, x, 16, 32, "grouped", group=4))
    x = sketch.add("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2], name="pool")
    x = sketch.add("Relu", convolution(sketch, x, 32, 32, "wide", strides=[2, 2]))
    x = sketch.add("Relu", sketch.dense(sketch.add("Flatten", x, name="flatten"), 512, 64, "fc1"))
    return sketch.model(sketch.dense(x, 64, 10, "fc2"), opset=opset)


def encoder(opset=17):
    """One block of a transformer, on token ids. Each token has its own magnitude."""
    sketch = Sketch()
    table = sketch.normal(50, 64) * np.geomspace(0.01, 10, 50, dtype=np.float32)[:, None]
    x = sketch.add("Gather", table, sketch.input("ids", ["batch", 8], np.int64), name="embed")

    def dense(x, inputs, units, name):
        return sketch.add("MatMul", x, sketch.normal(inputs, units, fan_in=inputs), name=name)

    query, key, value = (dense(x, 64, 64, name) for name in ("query", "key", "value"))
    scores = sketch.add("MatMul", query, sketch.add("Transpose", key, perm=[0, 2, 1]))
    weights = sketch.add("Softmax", sketch.add("Div", scores, np.float32(200)))
    x = sketch.add("Add", x, sketch.add("MatMul", weights, value), name="attended")
    hidden = sketch.add("Relu", sketch.add("Add", dense(x, 64, 256, "up"), sketch.normal(256) / 99))
    return sketch.model(
        sketch.add("Add", x, dense(hidden, 256, 64, "down"), name="out"), opset=opset
    )


def in_float16():
    """Saved in float16 throughout, with float32 at its ends."""
    sketch = Sketch()
    x = sketch.add("Cast", sketch.input("input", [1, 3, SIDE, SIDE]), to=TensorProto.FLOAT16)
    for name, inputs in (("first", 3), ("second", 16), ("third", 16)):
        kernel = sketch.normal(16, inputs, 3, 3, fan_in=inputs * 9).astype(np.float16)
        x = sketch.add("Relu", sketch.add("Conv", x, kernel, name=name))
    return sketch.model(sketch.add("Cast", x, to=TensorProto.FLOAT, name="out"))


def scene(number):
    """Smooth, as a photo is, and with a colour of its own."""
    random = np.random.default_rng(number)
    coarse = random.standard_normal((1, 3, 4, 4)) + random.standard_normal((1, 3, 1, 1))
    return {"input": np.kron(coarse, np.ones((SIDE // 4,) * 2)).astype(np.float32)}


def tokens(number):
    return {"ids": np.random.default_rng(number).integers(0, 50, (1, 8))}


def write_frames(folder, numbers, make=scene):
    folder.mkdir()
    for number in numbers:
        np.savez(folder / f"{number:04}.npz", **make(number))
    return folder


def relative_error(outputs, expected):
    [ours], [theirs] = outputs.values(), expected.values()
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
