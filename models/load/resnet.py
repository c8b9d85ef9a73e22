"""ResNet-18 and ResNet-50, from weights under the names that timm and torchvision give them."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from onnx import ModelProto

from ...core.store import Store
from ...core.values import Array
from ..builder import Builder

Weights: TypeAlias = "Callable[[str, tuple[int | None, ...]], Array]"
"""Gives the float32 array of this name and shape. None is the number of classes."""

_BLOCKS = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}
_EPSILON = 1e-5


def resnet(depth: int, weights: Weights, store: Store) -> ModelProto:
    builder = Builder(store)

    def conv(x: str, name: str, norm: str, shape: tuple[int, int, int], stride: int = 1) -> str:
        """A convolution, with the batch normalisation after it folded in."""
        inputs, outputs, size = shape
        gain, bias, mean, variance = (
            weights(f"{norm}.{part}", (outputs,))
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        factor = gain / np.sqrt(variance + _EPSILON)
        kernel = weights(f"{name}.weight", (outputs, inputs, size, size))
        return builder.add(
            "Conv",
            name.replace("downsample.0", "downsample"),
            x,
            kernel * factor[:, None, None, None],
            bias - mean * factor,
            strides=[stride] * 2,
            pads=[size // 2] * 4,
        )

    def block(x: str, name: str, inputs: int, width: int, stride: int) -> tuple[str, int]:
        if depth == 18:
            steps = [((inputs, width, 3), stride), ((width, width, 3), 1)]
        else:
            steps = [
                ((inputs, width, 1), 1),
                ((width, width, 3), stride),
                ((width, width * 4, 1), 1),
            ]
        y = x
        for number, (shape, step) in enumerate(steps, 1):
            y = conv(y, f"{name}.conv{number}", f"{name}.bn{number}", shape, step)
            if number < len(steps):
                y = builder.add("Relu", f"{name}.relu{number}", y)
        outputs = shape[1]
        if stride > 1 or inputs != outputs:
            x = conv(
                x, f"{name}.downsample.0", f"{name}.downsample.1", (inputs, outputs, 1), stride
            )
        return builder.add("Relu", f"{name}.relu", builder.add("Add", name, y, x)), outputs

    x = builder.add("Relu", "relu", conv("input", "conv1", "bn1", (3, 64, 7), stride=2))
    x = builder.add("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    channels = 64
    for stage, blocks in enumerate(_BLOCKS[depth]):
        for number in range(blocks):
            stride = 2 if stage and not number else 1
            x, channels = block(x, f"layer{stage + 1}.{number}", channels, 64 << stage, stride)
    x = builder.add("Flatten", "flatten", builder.add("GlobalAveragePool", "avgpool", x))
    kernel = weights("fc.weight", (None, channels))
    x = builder.add("Gemm", "fc1", x, kernel, weights("fc.bias", (len(kernel),)), transB=1)
    builder.add("Softmax", "softmax", x)
    return builder.finish("input", (None, 3, None, None), "probs")
