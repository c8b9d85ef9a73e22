"""A detector's output read as boxes in the model's own pixels: one decoder for each layout."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from ...core.values import Array

MAX_OVERLAP = 0.7
"""Of two boxes of one class that overlap more, by intersection over union, the weaker goes."""
MAX_BOXES = 300


class Boxes(NamedTuple):
    corners: Array
    """A row of left, top, right and bottom for each."""
    scores: Array
    classes: Array

    def pick(self, which: Array) -> "Boxes":
        return Boxes(self.corners[which], self.scores[which], self.classes[which])


class Decoder(Protocol):
    """To read another family of detectors, write one of these and choose it in `choose.py`."""

    @property
    def overlaps(self) -> bool:
        """Whether it gives several boxes for one object."""

    def fits(self, shape: tuple[int, ...]) -> bool: ...

    def decode(self, output: Array) -> Boxes: ...


@dataclass(frozen=True)
class AnchorColumns:
    """(1, 4 + classes, anchors): centre, size, and a score for each class."""

    classes: int
    has_more: bool = False
    """Whether a mask's weights or key points follow the scores."""
    overlaps = True

    def fits(self, shape: tuple[int, ...]) -> bool:
        return _fits(shape, axis=1, size=4 + self.classes, has_more=self.has_more)

    def decode(self, output: Array) -> Boxes:
        rows = output[0, : 4 + self.classes].astype(np.float32, copy=False)
        centres, halves, scores = rows[:2].T, rows[2:4].T / 2, rows[4:]
        corners = np.hstack([centres - halves, centres + halves])
        return Boxes(corners, scores.max(axis=0), scores.argmax(axis=0))


@dataclass(frozen=True)
class ObjectRows:
    """(1, objects, 6): corners, score and class. The graph has done the suppression."""

    has_more: bool = False
    overlaps = False

    def fits(self, shape: tuple[int, ...]) -> bool:
        return _fits(shape, axis=2, size=6, has_more=self.has_more)

    def decode(self, output: Array) -> Boxes:
        rows = output[0, :, :6].astype(np.float32, copy=False)
        return Boxes(rows[:, :4], rows[:, 4], np.rint(rows[:, 5]).astype(np.intp))


def _fits(shape: tuple[int, ...], *, axis: int, size: int, has_more: bool) -> bool:
    if len(shape) != 3 or shape[0] != 1:
        return False
    return shape[axis] > size if has_more else shape[axis] == size


def suppress(boxes: Boxes) -> Boxes:
    """Non-maximum suppression, within each class, of boxes that come best first."""
    starts, ends = np.hsplit(boxes.corners.astype(np.float64), 2)
    areas = (ends - starts).prod(axis=1)
    kept: list[int] = []
    left = np.arange(len(areas))
    while left.size and len(kept) < MAX_BOXES:
        best, left = left[0], left[1:]
        kept.append(int(best))
        sides = np.minimum(ends[left], ends[best]) - np.maximum(starts[left], starts[best])
        shared = sides.clip(min=0).prod(axis=1)
        is_near = shared > MAX_OVERLAP * (areas[left] + areas[best] - shared)
        left = left[~(is_near & (boxes.classes[left] == boxes.classes[best]))]
    return boxes.pick(np.array(kept, np.intp))
