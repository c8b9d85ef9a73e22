"""What the converter is asked to do, and what it leaves in its scratch folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

ONNX_FILE = "model.onnx"
SAMPLE_FILES = "sample{}.npz"
"""Numbered from 0. Made-up inputs and TensorFlow's answers, in the order of the graph's own."""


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
