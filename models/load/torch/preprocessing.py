"""Finding the `input` settings that do what a repository's image processor does.

There are a hundred processor classes, each with rules of its own for the same keys. So the
processor is shown made-up pictures, and the settings are read from what it returns.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import TypeAlias, get_args

import numpy as np
from PIL import Image

from ....cluster.config import InputSettings
from ....core.fit import fit_picture
from ....core.values import Array, Fit, Order, PictureInput, Resize
from ....errors import ModelError

Processor: TypeAlias = Callable[[Image.Image], Array]
"""It gives (channels, height, width)."""

_CLOSE_ENOUGH = 2.0
"""In levels of 255, on average. Libraries round their filters differently."""


def measure(process: Processor) -> tuple[InputSettings, str]:
    """With a caveat, if no settings give the same pixels."""
    best = _colours(process)
    samples = [(picture, _levels(process(picture), best)) for picture in _noise(best)]

    def error(spec: PictureInput) -> float:
        fitted = [(np.moveaxis(fit_picture(p, spec), 2, 0), theirs) for p, theirs in samples]
        if any(ours.shape != theirs.shape for ours, theirs in fitted):
            return math.inf
        return max(float(np.abs(ours - theirs).mean()) for ours, theirs in fitted)

    best = min(_geometries(process, best), key=error)
    best = min((replace(best, resize=resize) for resize in get_args(Resize)), key=error)
    settings = InputSettings(
        (best.height, best.width),
        best.fit,
        best.crop if best.crop < 1 else None,
        best.resize,
        best.order,
        "nchw",
        best.scale,
        best.mean,
        best.std,
        profile="ignore",  # As the libraries do.
        rounds_down=best.rounds_down,
    )
    if error(best) <= _CLOSE_ENOUGH:
        return settings, ""
    return settings, (
        "its image processor resizes or pads in a way that `input` cannot say, so results may "
        "differ from its library's. Write `fit` under `input` to settle it."
    )


def _colours(process: Processor) -> PictureInput:
    black, white, red = (
        process(Image.new("RGB", (512, 512), c)) for c in ("black", "white", "red")
    )
    channels, height, width = black.shape if black.ndim == 3 else (0, 0, 0)
    low, high, reds = (
        each.reshape(channels or 1, -1).astype(float) for each in (black, white, red)
    )
    low, high, reds = (np.median(each, axis=1) for each in (low, high, reds))
    if channels not in (1, 3) or (high == low).any():
        raise ModelError(
            f"its image processor turns a picture into {list(black.shape)}, and not into one "
            "picture of 1 or 3 channels. Export the model to ONNX, and feed it tensors."
        )
    scale = 1.0 if (high - low).min() > 100 else 1 / 255
    std = 255 * scale / (high - low)
    order: Order = "gray" if channels == 1 else "rgb" if reds[0] != low[0] else "bgr"
    # To the digits that float32 holds, which gives back the repository's own figures.
    mean, std = (tuple(float(f"{round(v, 7):.6g}") + 0 for v in each) for each in (-low * std, std))
    return PictureInput("", height, width, order=order, scale=scale, mean=mean, std=std)


def _levels(values: Array, spec: PictureInput) -> Array:
    """Back as pixels, red first."""
    mean, std = (np.reshape(each, (-1, 1, 1)) for each in (spec.mean, spec.std))
    levels: Array = (values * std + mean) / spec.scale
    return levels[::-1] if spec.order == "bgr" else levels


def _geometries(process: Processor, square: PictureInput) -> Iterator[PictureInput]:
    """`square` has the size that a square picture gets."""
    _, height, width = process(Image.new("RGB", (2000, 200))).shape
    if (height, width) != (square.height, square.width):
        # Without a limit of its own for the longer side, that of a 2:1 picture will do.
        longest = width if height < square.height else 2 * square.height
        yield replace(square, fit="aspect", width=longest)
        return
    ramp = Image.fromarray(np.tile(np.arange(1024) // 4, (1024, 1)).astype(np.uint8))
    row = _levels(process(ramp.convert("RGB")), square)[0, height // 2]
    slope = np.polyfit(np.arange(width), row, 1)[0]
    scaled = round(256 / slope) if slope > 128 / width else width
    fits: tuple[Fit, ...] = ("stretch", "crop")
    for fit, side, rounds_down in product(fits, (scaled, scaled - 1, scaled + 1), (False, True)):
        # Rounded down, so that dividing by it gives `side` again.
        crop = math.floor(1e5 * min(width / side, 1)) / 1e5
        yield replace(square, fit=fit, crop=crop, rounds_down=rounds_down)


def _noise(spec: PictureInput) -> Iterator[Image.Image]:
    """Of four lengths in a row, as a crop's start is rounded by what is left over."""
    random, short = np.random.default_rng(0), min(2 * spec.height, 640)
    for number in range(4):
        size = (short, short * 4 // 3 + 2 * number)[:: 1 if number % 2 else -1]
        coarse = random.integers(0, 256, (size[1] // 3, size[0] // 3, 3), np.uint8)
        yield Image.fromarray(coarse).resize((size[0], size[1]), Image.Resampling.NEAREST)
