"""A model's output read as classes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..values import Array, Scores, Tensors


class Prediction(NamedTuple):
    class_id: int
    label: str
    score: float


@dataclass(frozen=True)
class Scoring:
    scores: Scores = "raw"
    labels: Mapping[int, str] = field(default_factory=dict, repr=False)
    inner: Collection[str] = ()
    """Outputs that are inner layers, and not the model's answer."""

    def applies_to(self, outputs: Tensors) -> bool:
        """Whether the only output is one row of numbers, with any axes of size 1 around it."""
        if len(own := self._own(outputs)) != 1:
            return False
        [output] = own
        is_row = output.ndim == 1 or (output.shape[:1] == (1,) and output.size in output.shape)
        return is_row and output.size > 0 and is_numeric(output)

    def count(self, outputs: Tensors) -> int:
        """How many classes there are."""
        return self._own(outputs)[0].size

    def top(self, outputs: Tensors, k: int) -> list[Prediction]:
        [output] = self._own(outputs)
        row = output.astype(np.float64).ravel()
        # By the model's own values, which still differ where a sigmoid has rounded them to 1.
        # NaN goes first, where it is seen.
        best = np.argsort(np.where(np.isnan(row), -np.inf, -row), kind="stable")[:k]
        scores = self._scores(row)
        return [
            Prediction(index, self.labels.get(index) or str(index), float(scores[index]))
            for index in best.tolist()
        ]

    def _own(self, outputs: Tensors) -> list[Array]:
        return [output for name, output in outputs.items() if name not in self.inner]

    def _scores(self, row: Array) -> Array:
        if self.scores == "raw":
            return row
        with np.errstate(all="ignore"):
            if self.scores == "sigmoid":
                scores = 1 / (1 + np.exp(-row))
            else:
                scores = np.exp(row - row.max())
                scores /= scores.sum()
        # An overflow inside the model must not pass for certainty.
        return np.where(row == np.inf, row, scores)


def is_numeric(array: Array) -> bool:
    """True for bfloat16 and its kin too, which NumPy does not count among its numbers."""
    return array.dtype != np.bool_ and np.can_cast(array.dtype, np.float64, "same_kind")
