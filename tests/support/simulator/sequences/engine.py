"""A model whose every output is a hash of all that its part has seen up to that position.

So one stale or missing position, in any part, shows in all that follows.
"""

from itertools import accumulate

import numpy as np

from layerline.core import sequence_names as names
from layerline.engine.base import EngineError

from ..scenario import Flaw
from .scenario import POISONS, VOCABULARY

_EXACT_IN_FLOAT32 = 2**23


def hidden(part, values):
    """What a part gives for each position, from what it was given for all of them."""
    hashes = accumulate(values, lambda a, b: hash((a, b)) % _EXACT_IN_FLOAT32, initial=part)
    return list(hashes)[1:]


def sampled(value, draw):
    return hash((value, draw)) % VOCABULARY


class Engine:
    def __init__(self, world, layout, part):
        arriving = [edge.tensor for edge in layout.edges if edge.target == part]
        self.inputs = (*arriving, names.POSITIONS, "state")
        self.culprits = []
        self._part = part

    def run_in_place(self, tensors, updates, cancel=None):
        part, state = self._part, tensors["state"]
        values, positions = tensors[self.inputs[0]], tensors[names.POSITIONS]
        state[positions] = values
        flaws = {POISONS.get(token) for token in values.tolist()} if part == 0 else ()
        self.culprits += [Flaw.CRASHES] * (Flaw.CRASHES in flaws)
        if Flaw.FAILS in flaws:
            state[positions] = -1
            raise EngineError("a flawed token")
        made = hidden(part, state[: positions[-1] + 1].astype(int).tolist())[positions[0] :]
        if names.ROWS not in self.inputs:
            return {str(part): np.array(made, np.int64)}
        rows = zip(tensors[names.ROWS].tolist(), tensors[names.DRAWS].tolist(), strict=True)
        return {names.SAMPLED: np.array([sampled(made[row], draw) for row, draw in rows], np.int64)}
