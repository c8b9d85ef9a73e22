"""Random weights that still tell pictures apart.

With Keras' own initial weights the signal fades from layer to layer, until a deep model gives the
same output for every picture, and frames could be mixed up unseen. So a few made-up pictures are
passed through, and each layer is scaled, as they reach it, to give them outputs of a set size.
"""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from ...core.values import Array
from .watching import watching

_SCALED = (
    keras.layers.Conv2D,
    keras.layers.Dense,
    keras.layers.DepthwiseConv2D,
    keras.layers.SeparableConv2D,
)
_HIDDEN_SIZE = 0.1
"""Small, where swish is nearly straight. Further out it favours strong signals, layer on layer."""


def randomise(model: Any, size: tuple[int, int], preprocess: Callable[[Array], Array]) -> None:
    """`model` must be fresh from its constructor."""
    for weight in model.weights:
        if weight.name == "gamma":  # ConvNeXt starts with these near 0, which mutes its blocks.
            weight.assign(np.ones(weight.shape, np.float32))
    last = [layer for layer in model.layers if isinstance(layer, _SCALED)][-1]

    def scale_and_run(layer: Any, run: Callable[[], Any]) -> Any:
        if isinstance(layer, _SCALED):
            _scale(layer, run, 1.0 if layer is last else _HIDDEN_SIZE)
        return run()

    with watching(model, scale_and_run):
        model(preprocess(_patchworks(size)), training=False)


def _scale(layer: Any, run: Callable[[], Any], wanted: float) -> None:
    activation, layer.activation = layer.activation, None
    size = np.sqrt(np.mean(np.square(run())))
    layer.activation = activation
    kernel = layer.weights[0]
    kernel.assign(kernel * (wanted / size))


def _patchworks(size: tuple[int, int]) -> Array:
    """Random colours in patches, from fine to coarse, with more contrast than most photos have."""
    random = np.random.default_rng(0)
    rows, columns = np.indices(size)
    pictures = [
        random.uniform(0, 255, (*size, 3))[rows // patch, columns // patch] for patch in (8, 64)
    ]
    return np.array(pictures, np.float32)
