"""The frame that is measured with."""

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from ...core.values import Tensors
from ...errors import ConfigError, FrameError
from ...models.compile.compiler import Compiled
from ...models.local_run import made_up_inputs, normalise
from ...sources.frame import Frame
from ...sources.items import as_frame
from ..inputs import DECODERS, prepare

_HEIGHT, _WIDTH = 480, 640
_DECODINGS = 5


@dataclass(frozen=True)
class Sample:
    tensors: Tensors
    """As the model takes them."""
    size: int
    """In bytes, as they travel."""
    decode_ms: float
    """For a frame, with all of this machine's cores at work."""
    guess: str = ""
    """The shapes, if the model leaves them open and no frame was given."""


def take_sample(whole: Compiled, frame: Frame | None) -> Sample:
    deployment = whole.deployment
    if frame is not None:
        try:
            return _decoded(frame, whole)
        except FrameError as error:
            raise ConfigError(f"cannot measure with {frame.source}: {error}") from None
    if deployment.picture:
        with tempfile.TemporaryDirectory() as folder:
            _landscape().save(path := Path(folder, "sample.jpg"), quality=90)
            return _decoded(as_frame(path), whole)
    [tensors] = made_up_inputs(deployment, 1)
    is_open = any(kind.shape is None or None in kind.shape[1:] for kind in deployment.inputs)
    shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in tensors.items())
    return Sample(tensors, _size(tensors), 0, shapes if is_open else "")


def _decoded(frame: Frame, whole: Compiled) -> Sample:
    inputs, deployment = prepare(frame, whole), whole.deployment
    started = time.thread_time()
    for _ in range(_DECODINGS):
        prepare(frame, whole)
    each_ms = 1000 * (time.thread_time() - started) / _DECODINGS
    tensors = inputs.tensors
    if inputs.are_pixels and (picture := deployment.picture):
        tensors = {
            picture.tensor: normalise(tensors[picture.tensor], picture, deployment.inputs[0])
        }
    return Sample(tensors, _size(inputs.tensors), each_ms / DECODERS)


def _size(tensors: Tensors) -> int:
    return sum(array.nbytes for array in tensors.values())


def _landscape() -> Image.Image:
    """Noise with a photo's spectrum, so that it decodes, and compresses, much as one does."""
    noise = np.random.default_rng(0).standard_normal((4, _HEIGHT, _WIDTH))
    frequency = np.hypot(np.fft.fftfreq(_HEIGHT)[:, None], np.fft.rfftfreq(_WIDTH))
    light, *tints = np.fft.irfft2(np.fft.rfft2(noise) / np.maximum(frequency, 1 / _WIDTH))
    colours = light[..., None] + 0.4 * np.stack(tints, axis=-1)
    pixels = 128 + 60 * (colours - colours.mean()) / colours.std()
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
