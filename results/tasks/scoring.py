"""A model's output read as classes or as boxes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...core.values import Array, Scores, Tensors
from ...sources.picture.fit import Span
from .detect import Decoder, suppress


class Prediction(NamedTuple):
    class_id: int
    label: str
    score: float


class Detection(NamedTuple):
    class_id: int
    label: str
    score: float
    box: tuple[float, float, float, float]
    """Left, top, right and bottom, in the upright source's pixels."""


@dataclass(frozen=True)
class Scoring:
    scores: Scores = "raw"
    labels: Mapping[int, str] = field(default_factory=dict, repr=False)
    inner: Collection[str] = ()
    """Outputs that are inner layers, and not the model's answer."""
    decoder: Decoder | None = None
    """Only a detector has one."""
    min_score: float | None = None
    classes: frozenset[int] | None = None
    """The classes that are wanted, if not all."""

    def applies_to(self, outputs: Tensors) -> bool:
        """Whether the only output is one row of numbers, with any axes of size 1 around it."""
        if self.decoder or len(own := self._own(outputs)) != 1:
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
        best = np.argsort(np.where(np.isnan(row), -np.inf, -row), kind="stable")
        scores = self._scores(row)
        best = best[self._is_wanted(best, scores[best])][:k]
        return [Prediction(i, self._label(i), float(scores[i])) for i in best.tolist()]

    def finds_boxes_in(self, outputs: Tensors) -> bool:
        own = self._own(outputs)
        return bool(self.decoder and own and is_numeric(own[0]) and self.decoder.fits(own[0].shape))

    def detections(self, outputs: Tensors, spans: tuple[Span, Span] | None) -> list[Detection]:
        """Best first. Without the `spans` of a picture, they stay in the model's pixels."""
        assert self.decoder, "only where `finds_boxes_in`"
        with np.errstate(all="ignore"):
            boxes = self.decoder.decode(self._own(outputs)[0])
        # A graph that suppresses fills its spare rows with zeros.
        is_real = (boxes.scores > 0) & np.isfinite(boxes.scores) & np.isfinite(boxes.corners).all(1)
        boxes = boxes.pick(is_real & self._is_wanted(boxes.classes, boxes.scores))
        boxes = boxes.pick(np.argsort(-boxes.scores, kind="stable"))
        boxes = suppress(boxes) if self.decoder.overlaps else boxes
        found = []
        for corners, score, class_id in zip(*(column.tolist() for column in boxes), strict=True):
            left, top, right, bottom = _in_source(corners, spans) if spans else corners
            if left < right and top < bottom:  # Or it lies wholly in the letterbox's bars.
                box = (left, top, right, bottom)
                found.append(Detection(class_id, self._label(class_id), score, box))
        return found

    def _is_wanted(self, classes: Array, scores: Array) -> Array:
        wanted = np.full(len(classes), True)
        if self.min_score is not None:
            wanted &= ~(scores.astype(np.float32) < np.float32(self.min_score))  # NaN stays seen.
        if self.classes is not None:
            wanted &= np.isin(classes, list(self.classes))
        return wanted

    def _label(self, class_id: int) -> str:
        return self.labels.get(class_id) or str(class_id)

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


def _in_source(corners: list[float], spans: tuple[Span, Span]) -> list[float]:
    return [
        min(max(0.0, span.to_source(position)), float(span.source))
        for position, span in zip(corners, spans * 2, strict=True)
    ]


def is_numeric(array: Array) -> bool:
    """True for bfloat16 and its kin too, which NumPy does not count among its numbers."""
    return array.dtype != np.bool_ and np.can_cast(array.dtype, np.float64, "same_kind")
