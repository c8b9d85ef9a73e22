"""The models that Layerline knows by name."""

import json
import logging
import math
import zlib
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto
from safetensors import SafetensorError, safe_open

from ...cluster.config import InputSettings
from ...core.store import Store
from ...core.values import Array
from ...errors import DownloadError, ModelError
from ..cache import NotCachedError
from ..model import Traits
from . import hub
from .download import download
from .plain_nets import PLAIN_NETS, PlainNet, keras_weights, plain_net
from .resnet import Weights, resnet

log = logging.getLogger(__name__)

NAMES = ("resnet18", "resnet50", *PLAIN_NETS)

IMAGENET_CLASSES = 1000

_VGG16_URL = (
    "https://storage.googleapis.com/tensorflow/keras-applications/"
    "vgg16/vgg16_weights_tf_dim_ordering_tf_kernels.h5"
)
_VGG16_MD5 = "64373286793e3c8b2b4e3219cbf3544b"
_RESNET_INPUT = InputSettings(
    size=(224, 224),
    fit="crop",
    crop=0.95,
    scale=1 / 255,
    mean=(0.485, 0.456, 0.406),
    std=(0.229, 0.224, 0.225),
)


def imagenet_weights(name: str, cached_only: bool = False) -> Path:
    if name == "alexnet":
        raise ModelError(
            "no trained weights are published for alexnet. Pass --weights random to try it "
            "without, or name a file of your own with `weights:`."
        )
    remedy = "name a copy with `weights:`. To try the cluster without it, pass --weights random"
    if name == "vgg16":
        return download(_VGG16_URL, _VGG16_MD5, remedy, cached_only)
    return hub.download(f"timm/{name}.a1_in1k", "model.safetensors", remedy, cached_only)


def imagenet_labels(cached_only: bool) -> tuple[str, ...]:
    try:
        path = hub.download("microsoft/resnet-50", "config.json", "set `labels:`", cached_only)
    except NotCachedError:
        return ()
    except (DownloadError, ModelError):
        log.warning("Cannot download the ImageNet class names. `labels:` can name a file of them.")
        return ()
    names = json.loads(path.read_bytes())["id2label"]
    return tuple(names[str(number)].partition(",")[0] for number in range(IMAGENET_CLASSES))


def build(name: str, file: Path | None, store: Store) -> ModelProto:
    """With no file, the weights are random."""
    if net := PLAIN_NETS.get(name):
        if file is None:
            return plain_net(net, partial(_random_layer, net), store)
        with keras_weights(file, name, net.layers_with_weights) as layers:
            return plain_net(net, layers, store)
    weights = random_weights if file is None else _weights_in(file, name)
    model = resnet(int(name.removeprefix("resnet")), weights, store)
    Traits(_RESNET_INPUT).attach(model)
    return model


def random_weights(name: str, shape: tuple[int | None, ...]) -> Array:
    """Seeded, and scaled so that signals keep their size and each frame gets its own output."""
    sizes = [size or IMAGENET_CLASSES for size in shape]
    random = np.random.default_rng(zlib.crc32(name.encode()))
    if len(sizes) > 1:
        spread = math.sqrt(1 / math.prod(sizes[1:]))
        return random.standard_normal(sizes, np.float32) * np.float32(spread)
    centre = 1 if name.endswith(("weight", "running_var")) else 0
    return random.uniform(centre - 0.01, centre + 0.01, sizes).astype(np.float32)


def _random_layer(net: PlainNet, name: str, shape: tuple[int | None, ...]) -> tuple[Array, Array]:
    *inputs, outputs = shape
    kernel = random_weights(name, (outputs, *inputs))
    kernel *= math.sqrt(2)  # A ReLU drops half of the signal.
    if name == "block1_conv1":  # Bring pixels to size 1, however they were scaled.
        kernel /= 128 * (net.input.scale or 1)
    return np.moveaxis(kernel, 0, -1), random_weights(f"{name}.bias", (outputs,))


def _weights_in(file: Path, model: str) -> Weights:
    remedy = f"{model} takes a .safetensors file with the names of timm or torchvision."
    try:
        opened: Any = safe_open(file, "numpy")
    except SafetensorError:
        raise ModelError(f"{file} is not a whole safetensors file. {remedy}") from None
    names = set(opened.keys())

    def read(name: str, shape: tuple[int | None, ...]) -> Array:
        if name not in names:
            raise ModelError(f"{file} has no weight '{name}'. {remedy}")
        array: Array = opened.get_tensor(name)
        if array.ndim != len(shape) or any(
            wanted not in (None, size) for wanted, size in zip(shape, array.shape, strict=True)
        ):
            raise ModelError(f"'{name}' in {file} has shape {array.shape}, not {shape}. {remedy}")
        return array.astype(np.float32, copy=False)

    return read
