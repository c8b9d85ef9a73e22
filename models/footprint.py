"""The memory that a stretch of a language model takes. The planner and the nodes both go by it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

from ..core.values import MAX_BATCH, MAX_PIECE
from .language import HEAD_ROWS, TABLES, Architecture, Outline

_SCALE_COPIES = 2
"""Beside the file's own: the runtime reorders a matrix's scales, and keeps a sum for each."""
_SAMPLER_COPIES = 12
"""Of one row of logits."""
_SLACK = 1.03


class Weights(NamedTuple):
    """In bytes."""

    stored: int
    loaded: int
    largest: int
    """Each matrix is held twice for a moment, while the runtime reorders it."""


@dataclass(frozen=True)
class Footprint:
    shape: Architecture
    embedding: Weights
    block: Weights
    """The largest."""
    head: Weights

    @classmethod
    def of(cls, outline: Outline) -> Self:
        shape, shapes = outline.architecture, outline.architecture.shapes()

        def weights(names: Iterable[str]) -> Weights:
            held = [(outline.forms[name], shapes[name]) for name in names]
            sizes = [form.stored_bytes(size) for form, size in held]
            scales = sum(4 * form.groups(size) for form, size in held)
            return Weights(sum(sizes), sum(sizes) + _SCALE_COPIES * scales, max(sizes))

        block = shape.block_shapes()
        blocks = (weights(f"layers.{n}.{name}" for name in block) for n in range(shape.layers))
        table = weights(TABLES[:1]).stored  # It is read straight from its file.
        head = weights([TABLES[0 if shape.is_tied else 1]])
        head = head._replace(largest=min(head.stored, head.stored * HEAD_ROWS // shape.vocabulary))
        return cls(shape, Weights(table, table, 0), max(blocks), head)

    def stored_bytes(self, blocks: int, is_first: bool, is_last: bool) -> int:
        return sum(each.stored for each in self._held(blocks, is_first, is_last))

    def loaded_bytes(self, blocks: int, is_first: bool, is_last: bool, context: int) -> int:
        """At its peak, without state."""
        held = self._held(blocks, is_first, is_last)
        passing = max((each.largest for each in held), default=0)
        weights = int(_SLACK * sum(each.loaded for each in held))
        return weights + passing + 2 * self.working_bytes(context, is_last)

    def working_bytes(self, context: int, is_last: bool) -> int:
        """For the largest piece, with its attention scores, and a batch's logits."""
        shape = self.shape
        for_each_token = 3 * shape.intermediate + 6 * shape.hidden + shape.heads * context
        sampling = is_last * MAX_BATCH * _SAMPLER_COPIES * shape.vocabulary
        return 4 * (MAX_PIECE * for_each_token + sampling)

    def _held(self, blocks: int, is_first: bool, is_last: bool) -> list[Weights]:
        return [self.embedding] * is_first + [self.block] * blocks + [self.head] * is_last
