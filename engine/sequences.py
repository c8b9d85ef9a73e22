"""Running a slice that keeps state, on pieces of one sequence or several."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from ..core.sequence_names import POSITIONS, SPANS
from ..core.values import MAX_BATCH, Array, State, Tensors
from .base import CancelToken, Engine

_MISSING = (0, 1, 1)


class Member(NamedTuple):
    """Of a batch."""

    inputs: Tensors
    positions: range
    buffers: Sequence[Array]
    """One for each of the slice's States."""


def new_buffers(state: Iterable[State]) -> list[Array]:
    """Their pages take memory only once they are written."""
    return [np.zeros(each.shape, np.float32) for each in state]


def made_on_the_node(state: Iterable[State]) -> set[str]:
    """The names of the tensors that never travel."""
    return {POSITIONS, SPANS, *(name for each in state for name in (*each.inputs, *each.outputs))}


def placing(members: Sequence[range]) -> dict[str, Array]:
    """The inputs that say whose tokens a batch holds, from each member's positions."""
    bounds = pairwise(accumulate(map(len, members), initial=0))
    spans = [(*bound, positions.stop) for bound, positions in zip(bounds, members, strict=True)]
    spans += [_MISSING] * (MAX_BATCH - len(members))
    return {
        POSITIONS: np.array([each for positions in members for each in positions], np.int64),
        SPANS: np.array(spans, np.int64).T.copy(),
    }


def run_members(
    engine: Engine,
    state: Sequence[State],
    members: Sequence[Member],
    cancel: CancelToken | None = None,
) -> list[dict[str, Array]]:
    """Each member's outputs."""
    tensors = placing([member.positions for member in members])
    for name in members[0].inputs:
        tensors[name] = np.concatenate([member.inputs[name] for member in members])
    shapes = {each.shape for each in state}
    blanks = {shape: np.zeros((*shape[:-2], 1, shape[-1]), np.float32) for shape in shapes}
    updates = {}
    for index, each in enumerate(state):
        tensors |= dict.fromkeys(each.inputs, blanks[each.shape])
        for member, name, output in zip(members, each.inputs, each.outputs, strict=False):
            tensors[name], updates[output] = member.buffers[index], name
    own = made_on_the_node(state)
    fresh = [name for name in engine.outputs if name not in own]
    outputs = engine.run_in_place(tensors, updates, fresh, cancel)
    bounds = pairwise(accumulate((len(member.positions) for member in members), initial=0))
    return [{name: rows[start:stop] for name, rows in outputs.items()} for start, stop in bounds]
