"""What the converter's process can be asked to convert."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias


@dataclass(frozen=True)
class Application:
    name: str
    """Of a function in `keras.applications`."""
    weights: str
    """`imagenet`, `random` or a path."""


@dataclass(frozen=True)
class KerasFile:
    path: Path
    is_keras_2: bool
    trusted: bool


@dataclass(frozen=True)
class SavedModel:
    folder: Path
    trusted: bool


Job: TypeAlias = Application | KerasFile | SavedModel
