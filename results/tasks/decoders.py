"""A detector's output read as boxes in the model's own pixels: one decoder for each layout."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from ...core.values import Array
from ...models.ultralytics import Export


class Boxes(NamedTuple):
    corners: Array
    """A row of left, top, right and bottom for each."""
    scores: Array
    classes: Array

    def pick(self, which: Array) -> "Boxes":
        return Boxes(self.corners[which], self.scores[which], self.classes[which])


class Decoder(Protocol):
    """To read another family of detectors, write one of these and name it in choose.py."""

    @property
    def max_overlap(self) -> float | None:
        """Of two boxes of one class that overlap more, by intersection over union, the weaker goes.

        None if the graph gives only one box for each object.
        """

    def fits(self, shape: tuple[int, ...]) -> bool: ...

    def decode(self, output: Array) -> Boxes: ...


@dataclass(frozen=True)
class AnchorColumns:
    """(1, 4 + classes, anchors): centre, size, and a score for each class."""

    classes: int
    has_more: bool = False
    """Whether a mask's weights or key points follow the scores."""
    max_overlap = 0.7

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
    max_overlap = None

    def fits(self, shape: tuple[int, ...]) -> bool:
        return _fits(shape, axis=2, size=6, has_more=self.has_more)

    def decode(self, output: Array) -> Boxes:
        rows = output[0, :, :6].astype(np.float32, copy=False)
        return Boxes(rows[:, :4], rows[:, 4], np.rint(rows[:, 5]).astype(np.intp))


@dataclass(frozen=True)
class GridRows:
    """YOLOX's (1, cells, 5 + classes): the centre and the logarithm of the size, in cells; whether
    there is an object; and a score for each class. The grids come finest first, row by row."""

    height: int
    width: int
    strides: tuple[int, ...] = (8, 16, 32)
    max_overlap = 0.45

    @cached_property
    def cells(self) -> Array:
        """A row of column, row and stride for each."""
        grids = [
            (s, *np.indices((-(-self.height // s), -(-self.width // s)))) for s in self.strides
        ]
        rows = [np.stack([x, y, 0 * x + stride], axis=-1).reshape(-1, 3) for stride, y, x in grids]
        return np.concatenate(rows).astype(np.float32)

    def fits(self, shape: tuple[int, ...]) -> bool:
        return _fits(shape, axis=2, size=5, has_more=True) and shape[1] == len(self.cells)

    def decode(self, output: Array) -> Boxes:
        rows, strides = output[0].astype(np.float32, copy=False), self.cells[:, 2:]
        centres, sizes = rows[:, :2], rows[:, 2:4]
        # An export may have done this itself. Its centres then span the picture, and not a cell.
        if np.median(centres[:, 0]) < self.width / 4:
            centres, sizes = (centres + self.cells[:, :2]) * strides, np.exp(sizes) * strides
        corners = np.hstack([centres - sizes / 2, centres + sizes / 2])
        return Boxes(corners, rows[:, 4] * rows[:, 5:].max(axis=1), rows[:, 5:].argmax(axis=1))


@dataclass(frozen=True)
class QueryRows:
    """DETR's (1, queries, 4 + classes): centre and size, as shares of the picture, and logits."""

    has_background: bool
    """Then the last logit means "no object", and a softmax gives each query one class. Otherwise
    each class has a sigmoid, and a query may be found as several."""
    max_overlap = None

    def fits(self, shape: tuple[int, ...]) -> bool:
        return _fits(shape, axis=2, size=4 + self.has_background, has_more=True)

    def decode(self, output: Array) -> Boxes:
        rows = output[0].astype(np.float32, copy=False)
        centres, halves, logits = rows[:, :2], rows[:, 2:4] / 2, rows[:, 4:]
        corners = np.hstack([centres - halves, centres + halves])
        if self.has_background:
            odds = np.exp(logits - logits.max(axis=1, keepdims=True))
            scores = (odds / odds.sum(axis=1, keepdims=True))[:, :-1]
            return Boxes(corners, scores.max(axis=1), scores.argmax(axis=1))
        best = np.argsort(-logits, axis=None, kind="stable")[: len(rows)]
        queries, classes = np.divmod(best, logits.shape[1])
        return Boxes(corners[queries], 1 / (1 + np.exp(-logits[queries, classes])), classes)


def _fits(shape: tuple[int, ...], *, axis: int, size: int, has_more: bool) -> bool:
    if len(shape) != 3 or shape[0] != 1:
        return False
    return shape[axis] > size if has_more else shape[axis] == size


def decoder_for(export: Export, shape: tuple[int | None, ...], has_more: bool) -> Decoder | None:
    """None if the model's first output, of this shape, is in no known layout."""
    decoder: Decoder
    # Older exports do not say that they suppress, but no picture has as few as six anchors.
    if export.is_suppressed or shape[2:] == (6,):
        decoder, size = ObjectRows(has_more), shape[2:3]
    else:
        decoder, size = AnchorColumns(len(export.names), has_more), shape[1:2]
    is_open = len(shape) == 3 and size == (None,)  # Then each frame's output tells.
    fits = is_open or decoder.fits((1, *(n or 1 for n in shape[1:])))
    return decoder if export.names and fits else None
