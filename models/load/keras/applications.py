"""The models of `keras.applications`, each with the preprocessing that it was trained with."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from ....cluster.config import InputSettings
from ....core.values import Array
from ....errors import DownloadError, ModelError, did_you_mean
from .trace import KERAS_PICTURES, watching
from .vetting import explained, gist

_SCALED = (
    keras.layers.Conv2D,
    keras.layers.Dense,
    keras.layers.DepthwiseConv2D,
    keras.layers.SeparableConv2D,
)
_HIDDEN_SIZE = 0.1
"""Small, where swish is nearly straight. Further out it favours strong signals, layer on layer."""

_USUAL_SIDE = 224
"""For the few applications that take pictures of any size."""


def build(name: str, weights: str, progress: Callable[[str], None] = lambda _: None) -> Any:
    constructor = _constructor(name)
    keras.config.set_image_data_format("channels_last")  # whatever keras.json says
    if weights == "random":
        keras.utils.set_random_seed(0)
        model = constructor(weights=None)
        _randomise(model, _size(model), _preprocess_input(name))
        return model
    if weights != "imagenet":
        remedy = f"It takes the weights of keras.applications.{name}(), with its 1,000 classes."
        with explained(f"keras:{name} cannot load {weights}", remedy):
            return constructor(weights=weights)
    progress("fetching its ImageNet weights, unless Keras has them already")
    try:
        return constructor(weights="imagenet")
    except Exception as error:  # Keras raises a bare Exception.
        raise DownloadError(
            f"cannot download the weights of keras:{name}: {gist(error)}.\nCheck the network, or "
            "name a copy with `weights:`. To try the cluster without them, pass --weights random."
        ) from None


def picture_settings(name: str, model: Any) -> InputSettings:
    return replace(preprocessing(name), size=_size(model))


def preprocessing(name: str) -> InputSettings:
    """Read off the application's own `preprocess_input`, from what it makes of four colours."""
    colours = np.array([[[[0, 0, 0], [255, 0, 0], [0, 255, 0], [0, 0, 255]]]], np.float64)
    black, *primaries = np.asarray(_preprocess_input(name)(colours))[0, 0]
    gains = (np.array(primaries) - black) / 255
    gain = gains.sum(axis=0)
    # One gain for all channels is a scale. Several are deviations, of pixels from 0 to 1.
    scale = 1 / round(1 / gain[0], 3) if np.allclose(gain, gain[0]) else 1 / 255
    std = scale / gain
    return replace(
        KERAS_PICTURES,
        order="rgb" if gains[0, 0] else "bgr",
        scale=float(scale),
        mean=_per_channel(-black * std),
        std=_per_channel(std),
    )


def _per_channel(values: Array) -> tuple[float, ...]:
    rounded = tuple(float(f"{value:.6g}") + 0.0 for value in values)  # Adding turns -0 into 0.
    return rounded[:1] if len(set(rounded)) == 1 else rounded


def _size(model: Any) -> tuple[int, int]:
    _, height, width, _ = model.inputs[0].shape
    return height or _USUAL_SIDE, width or _USUAL_SIDE


def _constructor(name: str) -> Any:
    known = dict(inspect.getmembers(keras.applications, inspect.isfunction))
    if name not in known:
        raise ModelError(f"keras.applications has no model '{name}'.{did_you_mean(name, known)}")
    return known[name]


def _preprocess_input(name: str) -> Any:
    return _constructor(name).__globals__["preprocess_input"]


def _randomise(model: Any, size: tuple[int, int], preprocess: Callable[[Array], Array]) -> None:
    """With Keras' own initial weights the signal fades, until every picture gives the same output.

    So each layer of a fresh `model` is scaled to give a few made-up pictures outputs of a set size.
    """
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
