"""Reading the weights of conv and dense layers from the files that Keras saves, without Keras."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...core.values import Array
from ...errors import ModelError
from .plain_nets import Weights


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
