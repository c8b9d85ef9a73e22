"""From a frame to the tensors that are sent."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from PIL.Image import Image

from ..core.values import MAX_FRAME_BYTES, Array, Deployment, Tensors, TensorType, shape_text
from ..errors import FrameError, ModelError, did_you_mean
from ..models.compile.compiler import Compiled
from ..sources.frame import Frame
from ..sources.picture.fit import Reduced, fit_picture

DECODERS = min(os.cpu_count() or 1, 8)
"""The threads on which a pipeline prepares its frames."""


@dataclass(frozen=True)
class Inputs:
    tensors: Tensors
    are_pixels: bool
    source_size: tuple[int, int] | None = None
    """A picture's own width and height, upright, at whatever size it was decoded."""


def prepare(frame: Frame, compiled: Compiled) -> Inputs:
    """Decodes, so it blocks. Raises ModelError if no picture at all can be taken."""
    deployment = compiled.deployment
    content = frame.load_for(deployment.picture)
    if isinstance(content, Image | Reduced):
        if deployment.picture is None:
            raise ModelError(compiled.no_pictures)
        pixels = fit_picture(content, deployment.picture)
        if frame.sample:
            frame.sample.keep(content)
        return Inputs({deployment.picture.tensor: pixels}, True, content.size)
    names = [kind.name for kind in deployment.inputs]
    if not isinstance(content, Mapping):
        if len(names) > 1:
            raise FrameError(f"the model has the inputs {_quoted(names)}. Give each by its name.")
        content = {names[0]: content}
    for name in content.keys() - set(compiled.model.graph.inputs):
        raise FrameError(
            f"the model has no input '{name}'.{did_you_mean(name, names)} "
            f"It takes {_quoted(names)}."
        )
    if lacking := [name for name in names if name not in content]:
        raise FrameError(f"the frame lacks the model's input {_quoted(lacking)}.")
    if (size := sum(content[name].nbytes for name in names)) > MAX_FRAME_BYTES:
        raise FrameError(
            f"its inputs take {size:,} bytes, and a frame may take {MAX_FRAME_BYTES:,}. "
            "Send them as several frames."
        )
    for kind in deployment.inputs:
        _check(content[kind.name], kind, deployment)
    return Inputs({name: content[name] for name in names}, False)


def _check(array: Array, kind: TensorType, deployment: Deployment) -> None:
    dtype = "object" if array.dtype.kind in "UST" else array.dtype.name
    fits = kind.shape is None or (
        array.ndim == len(kind.shape)
        and all(
            wanted in (None, size) for wanted, size in zip(kind.shape, np.shape(array), strict=True)
        )
    )
    if dtype != kind.dtype or not fits:
        part = next(edge.target for edge in deployment.edges if edge.tensor == kind.name)
        raise FrameError(
            f"role '{deployment.parts[part].role}' takes '{kind.name}' as {kind.dtype} "
            f"{shape_text(kind.shape)}, but this frame has {array.dtype} {list(array.shape)}."
        )
    try:
        for item in array.flat if dtype == "object" else ():
            item.decode() if isinstance(item, bytes) else str.encode(item)
    except (UnicodeError, TypeError):
        raise FrameError(f"'{kind.name}' must hold UTF-8 text, but has {item!r:.60}.") from None


def _quoted(names: list[str]) -> str:
    return ", ".join(f"'{name}'" for name in names)
