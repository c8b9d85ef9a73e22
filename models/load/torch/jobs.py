"""What the converter's process can be asked to convert."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

Kind: TypeAlias = Literal["classifier", "detector", "picture", "text"]
"""The last two are embedders."""

HIDDEN = "last_hidden_state"
"""What a text encoder gives: a vector for each token."""


@dataclass(frozen=True)
class Program:
    path: Path


@dataclass(frozen=True)
class Pretrained:
    folder: Path
    kind: Kind
    trusted: bool
    max_tokens: int = 0


Job: TypeAlias = Program | Pretrained
