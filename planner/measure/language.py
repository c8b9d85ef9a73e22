"""Timing a language model on nodes: a few of its blocks, and some rows of its head."""

from collections.abc import Sequence
from functools import partial

from ...core.values import MAX_PIECE
from ...engine.memory import LEAN_TO_COPIED
from ...models.footprint import Footprint
from ...models.language import HEAD, Outline
from ...models.load.language.trials import blocks_trial, head_trial
from ..costs.estimates import usual_times
from ..costs.facts import Chain, Layer
from .figures import Subject
from .nodes import MeasuredNode, Times, on_each

_SECONDS = 1.5
_TIMED_BYTES = 250_000_000
"""More than a processor's caches hold, as a node's share of the model is."""
_SLOW_PACE = 5.0
"""Against a desktop's core, for a node that cannot be timed."""


def language_subject(name: str, outline: Outline) -> Subject:
    """A machine's times are for one token, and `batched_dense` is for one in a piece."""
    footprint = Footprint.of(outline)
    blocks = (
        Layer(f"layers.{number}", footprint.block.stored, reuse=1)
        for number in range(outline.architecture.layers)
    )
    chain = Chain((*blocks, Layer(HEAD, footprint.head.stored, reuse=1)), input_bytes=0)
    return Subject(name, (outline,), chain, partial(_times, outline, footprint, chain))


async def _times(
    outline: Outline, footprint: Footprint, chain: Chain, nodes: Sequence[MeasuredNode]
) -> Times:
    shape = outline.architecture

    async def time(node: MeasuredNode) -> tuple[float, ...]:
        affordable = min(_TIMED_BYTES, 0.9 * node.room * LEAN_TO_COPIED)
        blocks = min(max(int(affordable / footprint.block.stored), 1), shape.layers)
        rows = max(int(min(affordable / footprint.head.stored, 1) * shape.vocabulary), 1)
        token = await node.time(blocks_trial(outline, blocks, 1), _SECONDS)
        piece = await node.time(blocks_trial(outline, blocks, MAX_PIECE), _SECONDS)
        head = await node.time(head_trial(outline, rows), _SECONDS / 3)
        if not (token and piece and head):
            node.guess()
            return tuple(_SLOW_PACE * ms for ms in usual_times(chain))
        node.batched_dense = min(piece.ms / MAX_PIECE / token.ms, 1)
        return (*[token.ms / blocks] * shape.layers, head.ms * shape.vocabulary / rows)

    timed = zip(nodes, await on_each(nodes, time), strict=True)
    return {node.address: (times, times) for node, times in timed}
