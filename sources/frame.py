"""One input to the model, on its way from a source."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import TypeAlias

from PIL.Image import Image

from ..values import Array, Tensors

Content: TypeAlias = "Image | Tensors | Array"
"""An upright picture in mode RGB, the model's inputs by name, or its only input."""


@dataclass(frozen=True)
class Frame:
    source: str
    """Where it came from, as results show it. Never holds a password."""
    load: Callable[[], Content]
    """Does the decoding, so that frames can decode in parallel. Raises FrameError."""
    captured: datetime | None = None
    """For a live frame: when it arrived, in UTC."""
