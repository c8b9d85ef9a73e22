"""A language model's files, whichever their format."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, dequantize
from tokenizers import Tokenizer

from ....core.values import Array
from ....errors import ModelError
from ...language import Architecture, ChatFormat


@dataclass(frozen=True)
class Weight:
    """One tensor in a file. It is read and not mapped, as mapped pages count as used memory."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    kind: GGMLQuantizationType

    @property
    def rows(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def _row_bytes(self) -> int:
        values, size = GGML_QUANT_SIZES[self.kind]
        return self.shape[-1] // values * size

    def only(self, rows: range) -> "Weight":
        start = self.offset + rows.start * self._row_bytes
        return Weight(self.path, start, (len(rows), self.shape[-1]), self.kind)

    def raw(self, rows: range) -> Array:
        size, start = len(rows) * self._row_bytes, self.only(rows).offset
        return np.fromfile(self.path, np.uint8, size, offset=start).reshape(len(rows), -1)

    def floats(self, rows: range) -> Array:
        try:
            return self.finite(dequantize(self.raw(rows), self.kind))
        except NotImplementedError:
            raise ModelError(
                f"{self.path} has {self.kind.name} tensors, which are not supported. "
                "Use the model's Q4_0, Q4_K_M or Q8_0 file."
            ) from None

    def finite(self, values: Array) -> Array:
        if not np.isfinite(values).all():
            raise ModelError(f"{self.path} has weights that are not numbers. Download it again.")
        return values


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    architecture: Architecture
    weights: Mapping[str, Weight]
    """By the names of `Architecture.shapes`."""
    tokenizer: Tokenizer
    chat: ChatFormat

    def check(self) -> None:
        """A weight that went unused would change the answers as surely as one that is missing."""
        shapes, vocabulary = self.architecture.shapes(), self.architecture.vocabulary
        remedy = "Check that all its files are of one model, or download it again."
        for name, shape in shapes.items():
            if name not in self.weights:
                raise ModelError(f"{self.path} lacks the weight '{name}'. {remedy}")
            if (found := self.weights[name]).shape != shape:
                raise ModelError(
                    f"in {found.path}, '{name}' has the shape {list(found.shape)}, but the "
                    f"model's settings call for {list(shape)}. {remedy}"
                )
        if unknown := sorted(self.weights.keys() - shapes.keys()):
            raise ModelError(
                f"{self.path} has the weight '{unknown[0]}', which a plain "
                f"{self.architecture.family} model with its settings lacks. Such a variant is not "
                "supported. Use the model that it was made from."
            )
        if (tokens := self.tokenizer.get_vocab_size()) > vocabulary:
            raise ModelError(
                f"{self.path} has a tokenizer of {tokens:,} tokens, but weights for "
                f"{vocabulary:,}. {remedy}"
            )
