"""A detector's output, read as boxes in the source's pixels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...core.fit import Span
from ...core.values import Array, Tensors
from ..pen import Pen
from .base import Findings, Selection, Spans, Task, entry, is_numeric
from .decoders import Boxes, Decoder

MAX_BOXES = 300


class Detection(NamedTuple):
    class_id: int
    label: str
    score: float
    box: tuple[float, float, float, float]
    """Left, top, right and bottom, in the upright source's pixels."""


@dataclass(frozen=True)
class Detect(Task):
    decoder: Decoder
    columns: tuple[str, ...] = ()
    """The outputs that the decoder reads, side by side. By default it reads the first alone."""
    relative_to: tuple[int, int] | None = None
    """If boxes are shares of the input: its width and height, for frames that are no pictures."""
    has_boxes = True

    def read(self, outputs: Tensors, selection: Selection, spans: Spans) -> "Objects | None":
        output = self._joined(outputs) if self.columns else next(iter(outputs.values()), None)
        if output is None or not (is_numeric(output) and self.decoder.fits(output.shape)):
            return None
        units = self.relative_to
        units = (spans[0].target, spans[1].target) if units and spans else units
        return Objects(output, self.decoder, selection, spans, units or (1, 1))

    def _joined(self, outputs: Tensors) -> "Array | None":
        try:
            return np.dstack([outputs[name].astype(np.float32) for name in self.columns])
        except (KeyError, ValueError):
            return None


@dataclass
class Objects(Findings):
    output: Array
    decoder: Decoder
    selection: Selection
    spans: Spans
    units: tuple[int, int] = (1, 1)
    """The model's pixels in one unit of the decoder's boxes, across and down."""
    is_slow = True

    @cached_property
    def detections(self) -> list[Detection]:
        """Best first. Without the `spans` of a picture, they stay in the model's pixels."""
        with np.errstate(all="ignore"):
            boxes = self.decoder.decode(self.output)
            boxes = boxes._replace(corners=boxes.corners * np.array(self.units * 2, np.float32))
        # A graph that suppresses fills its spare rows with zeros.
        is_real = (boxes.scores > 0) & np.isfinite(boxes.scores) & np.isfinite(boxes.corners).all(1)
        boxes = boxes.pick(is_real & self.selection.is_wanted(boxes.classes, boxes.scores))
        boxes = boxes.pick(np.argsort(-boxes.scores, kind="stable"))
        boxes = _suppress(boxes, most) if (most := self.decoder.max_overlap) else boxes
        found = []
        for corners, score, class_id in zip(*(column.tolist() for column in boxes), strict=True):
            left, top, right, bottom = _in_source(corners, self.spans) if self.spans else corners
            if left < right and top < bottom:  # Or it lies wholly in the letterbox's bars.
                box = (left, top, right, bottom)
                found.append(Detection(class_id, self.selection.label(class_id), score, box))
        return found

    def record(self, top_k: int) -> dict[str, Any]:
        return {"detections": self.entries(top_k)}

    def text(self, top_k: int) -> str:
        shown = [
            f"{label} {score:.2f} [{' '.join(f'{side:.0f}' for side in box)}]"
            for _, label, score, box in self.detections[:top_k]
        ]
        more = len(self.detections) - top_k
        return ", ".join(shown + [f"and {more} more"] * (more > 0)) or "nothing"

    def draw(self, pen: Pen) -> None:
        for found in reversed(self.detections):
            pen.box(found.box, found.class_id)
        for found in self.detections:
            pen.tag(f"{found.label} {found.score:.2f}", found.box, found.class_id)

    def entries(self, top_k: int) -> list[dict[str, Any]]:
        return [
            entry(class_id, label, score) | {"box": [round(side, 1) for side in box]}
            for class_id, label, score, box in self.detections
        ]

    def labels(self) -> list[str]:
        return [found.label for found in self.detections]

    def __repr__(self) -> str:
        return f"detections={self.labels()}"


def _in_source(corners: list[float], spans: tuple[Span, Span]) -> list[float]:
    return [
        min(max(0.0, span.to_source(position)), float(span.source))
        for position, span in zip(corners, spans * 2, strict=True)
    ]


def overlaps(box: Array, others: Array) -> Array:
    """The intersection over the union, with each of the others."""
    shared = (np.minimum(others[:, 2:], box[2:]) - np.maximum(others[:, :2], box[:2])).clip(min=0)
    areas = (others[:, 2:] - others[:, :2]).prod(axis=1) + (box[2:] - box[:2]).prod()
    with np.errstate(all="ignore"):
        ratios: Array = shared.prod(axis=1) / (areas - shared.prod(axis=1))
    return ratios


def _suppress(boxes: Boxes, max_overlap: float) -> Boxes:
    """Non-maximum suppression, within each class, of boxes that come best first."""
    corners = boxes.corners.astype(np.float64)
    kept: list[int] = []
    left = np.arange(len(corners))
    while left.size and len(kept) < MAX_BOXES:
        best, left = left[0], left[1:]
        kept.append(int(best))
        is_near = overlaps(corners[best], corners[left]) > max_overlap
        left = left[~(is_near & (boxes.classes[left] == boxes.classes[best]))]
    return boxes.pick(np.array(kept, np.intp))
