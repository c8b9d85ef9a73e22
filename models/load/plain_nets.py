"""VGG16 and AlexNet: convolutions and pools in a row, then three dense layers.

They take channels last and weights in Keras' order, so that they equal their Keras twins.
Those weights are read from the files that Keras saves, without Keras.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import h5py
import numpy as np
from onnx import ModelProto

from ...cluster.config import InputSettings
from ...core.store import Store
from ...core.values import Array
from ...errors import ModelError
from ..builder import Builder
from ..model import Traits

Weights: TypeAlias = "Callable[[str, tuple[int | None, ...]], tuple[Array, Array]]"
"""Gives the next layer's kernel, of this shape, and its bias. None is the number of classes."""

_SIDE = 224
_HIDDEN_UNITS = 4096
_DENSE = ("fc1", "fc2", "predictions")


@dataclass(frozen=True)
class Conv:
    channels: int
    size: int = 3
    stride: int = 1


@dataclass(frozen=True)
class PlainNet:
    blocks: tuple[tuple[Conv, ...], ...]
    """Each ends in a 2x2 pool."""
    input: InputSettings

    @property
    def layers_with_weights(self) -> int:
        return sum(map(len, self.blocks)) + len(_DENSE)


PLAIN_NETS = {
    "vgg16": PlainNet(
        ((Conv(64),) * 2, (Conv(128),) * 2, (Conv(256),) * 3, (Conv(512),) * 3, (Conv(512),) * 3),
        InputSettings(resize="bilinear", order="bgr", scale=1, mean=(103.939, 116.779, 123.68)),
    ),
    # The narrow AlexNet of Hadidi et al. (2018).
    "alexnet": PlainNet(
        ((Conv(48, 11, stride=4),), (Conv(128, 5),), (Conv(192), Conv(192), Conv(128))),
        InputSettings(resize="bilinear", scale=1 / 255),
    ),
}


def plain_net(net: PlainNet, weights: Weights, store: Store) -> ModelProto:
    builder = Builder(store)
    layers, blocks = {}, {}

    x = builder.add("Transpose", "planes", "input", perm=[0, 3, 1, 2])
    channels, side = 3, _SIDE
    for block_number, convs in enumerate(net.blocks, 1):
        block = f"block{block_number}"
        for number, conv in enumerate(convs, 1):
            name = f"{block}_conv{number}"
            kernel, bias = weights(name, (conv.size, conv.size, channels, conv.channels))
            kernel, pads = kernel.transpose(3, 2, 0, 1), _same_padding(conv)
            x = builder.add("Conv", name, x, kernel, bias, strides=[conv.stride] * 2, pads=pads)
            x = builder.add("Relu", f"{name}/relu", x)
            layers[name] = (x,)
            channels, side = conv.channels, side // conv.stride
        x = builder.add("MaxPool", f"{block}_pool", x, kernel_shape=[2, 2], strides=[2, 2])
        layers[f"{block}_pool"] = blocks[block] = (x,)
        side //= 2

    x = builder.add("Transpose", "flatten/pixels", x, perm=[0, 2, 3, 1])
    x = builder.add("Flatten", "flatten", x)
    layers["flatten"] = (x,)
    units = side * side * channels
    for name in _DENSE[:-1]:
        x = builder.add("Gemm", name, x, *weights(name, (units, _HIDDEN_UNITS)))
        x = builder.add("Relu", f"{name}/relu", x)
        layers[name] = (x,)
        units = _HIDDEN_UNITS
    x = builder.add("Gemm", "predictions", x, *weights("predictions", (units, None)))
    builder.add("Softmax", "softmax", x)
    layers["predictions"] = ("probs",)

    model = builder.finish("input", (None, _SIDE, _SIDE, 3), "probs")
    Traits(net.input, blocks, layers).attach(model)
    return model


def _same_padding(conv: Conv) -> list[int]:
    """Keras' "same", for a side that the stride divides. An odd pixel goes at the end."""
    total = conv.size - conv.stride
    return [total // 2] * 2 + [total - total // 2] * 2


@contextmanager
def keras_weights(path: Path, model: str, count: int) -> Iterator[Weights]:
    """The file's `count` layers in turn. Like Keras, it goes by their order and not their names."""
    remedy = f"{model} takes the .h5 file that Keras' `save_weights` writes for the whole model."

    def read(name: str, shape: tuple[int | None, ...]) -> tuple[Array, Array]:
        arrays = layers.pop(0)
        found = [array.shape for array in arrays]
        wanted = tuple(size or found[-1][-1] for size in shape)
        if found != [wanted, wanted[-1:]]:
            raise ModelError(
                f"{path} has weights of {' and '.join(map(str, found))} where '{name}' needs "
                f"{wanted} and {wanted[-1:]}. {remedy}"
            )
        return np.asarray(arrays[0], np.float32), np.asarray(arrays[1], np.float32)

    try:
        with h5py.File(path) as file:
            layers = [arrays for arrays in _layers(file.get("model_weights", file)) if arrays]
            if len(layers) != count:
                raise ModelError(
                    f"{path} has weights for {len(layers)} layers, not {count}. {remedy}"
                )
            yield read
    except (OSError, KeyError):
        raise ModelError(f"{path} is not a whole file of Keras weights. {remedy}") from None


def _layers(file: Any) -> list[list[Any]]:
    if "layer_names" in file.attrs:  # The older form, in which the published weights are.
        groups = [file[name] for name in file.attrs["layer_names"]]
        return [[group[name] for name in group.attrs["weight_names"]] for group in groups]
    groups = [file["layers"][name]["vars"] for name in sorted(file["layers"], key=_position)]
    return [[group[str(number)] for number in range(len(group))] for group in groups]


def _position(name: str) -> tuple[bool, int]:
    """A .weights.h5 file numbers the layers of each class: conv2d, conv2d_1, ..., dense, ..."""
    number = re.search(r"_(\d+)$", name)
    return name.startswith("dense"), int(number[1]) if number else 0
