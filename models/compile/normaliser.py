"""The graph that turns a fitted picture into a model's input, on the first node."""

import numpy as np
from onnx import ModelProto, TensorProto

from ...core import dtypes
from ...core.values import PictureInput
from ..builder import Builder
from ..model import Model


def normaliser(model: Model, picture: PictureInput) -> ModelProto:
    """The graph from fitted uint8 pixels to the model's input."""
    graph, builder = model.graph, Builder(model.store)
    channel_axis = 0 if picture.layout == "nchw" else 2

    def per_channel(values: tuple[float, ...]) -> "np.typing.NDArray[np.float32]":
        return np.array(values, np.float32).reshape((-1, 1, 1) if channel_axis == 0 else (-1,))

    x = "pixels"
    if picture.layout == "nchw":
        x = builder.add("Transpose", "planes", x, perm=[2, 0, 1])
    if picture.order == "bgr":
        x = builder.add("Gather", "bgr", x, np.array([2, 1, 0], np.int64), axis=channel_axis)
    x = builder.add("Cast", "float", x, to=TensorProto.FLOAT)
    x = builder.add("Mul", "scale", x, np.array(picture.scale, np.float32))
    x = builder.add("Sub", "mean", x, per_channel(picture.mean))
    x = builder.add("Div", "std", x, per_channel(picture.std))
    if len(graph.shape(picture.tensor) or range(4)) == 4:
        x = builder.add("Unsqueeze", "batch", x, np.array([0], np.int64))
    if picture.copies > 1:
        x = builder.add("Expand", "copies", x, np.array([picture.copies, 1, 1, 1], np.int64))
    element = graph.element_type(picture.tensor)
    if dtypes.numpy_type(element).kind in "iu":
        x = builder.add("Round", "round", x)
    builder.add("Cast", "cast", x, to=element)
    size = (None, None) if picture.fit == "aspect" else (picture.height, picture.width)
    shape = (*size, picture.channels)
    return builder.finish("pixels", shape, "input", (TensorProto.UINT8, element))
