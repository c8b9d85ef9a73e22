"""A model whose every output is a hash of all that its part has seen up to that position.

So one stale or missing position, in any part, shows in all that follows.
"""

from itertools import accumulate

import numpy as np

from layerline.core import sequence_names as names
from layerline.core.values import Sampling
from layerline.engine.base import EngineError
from layerline.initializer.schedule.sequence import Sequence

from ..scenario import Flaw
from .scenario import POISONS, STATE, VOCABULARY

_EXACT_IN_FLOAT32 = 2**23


def hidden(part, values):
    """What a part gives for each position, from what it was given for all of them."""
    hashes = accumulate(values, lambda a, b: hash((a, b)) % _EXACT_IN_FLOAT32, initial=part)
    return list(hashes)[1:]


def sampled(value, draw):
    return hash((value, draw)) % VOCABULARY


def through(parts, tokens):
    for part in range(parts):
        tokens = hidden(part, tokens)
    return tokens


def next_token(parts, tokens, seed):
    """What an undisturbed run gives after these."""
    last = len(tokens) - 1
    inputs = Sequence(tokens, 1, Sampling(seed=seed), ()).inputs(tokens, last, last)
    return sampled(through(parts, tokens)[-1], inputs[names.DRAWS].item())


class Engine:
    def __init__(self, world, layout, part):
        arriving = [edge.tensor for edge in layout.edges if edge.target == part]
        self.inputs = (*arriving, names.POSITIONS, names.SPANS, *STATE.inputs)
        self.outputs = (names.SAMPLED if names.DRAWS in arriving else str(part), *STATE.outputs)
        self.culprits = []
        self._part = part

    def run_in_place(self, tensors, updates, fresh, cancel=None):
        made = []
        for (start, stop, _), name in zip(tensors[names.SPANS].T, updates.values(), strict=False):
            values, positions = (tensors[n][start:stop] for n in (self.inputs[0], names.POSITIONS))
            made += self._run(values, positions, tensors[name][:, 0])
        if names.DRAWS in self.inputs:
            draws = iter(tensors[names.DRAWS].tolist())
            rows = zip(made, tensors[names.IS_SAMPLED], strict=True)
            made = [sampled(value, next(draws)) if is_wanted else -1 for value, is_wanted in rows]
        return {self.outputs[0]: np.array(made, np.int64)}

    def _run(self, values, positions, state):
        state[positions] = values
        flaws = {POISONS.get(token) for token in values.tolist()} if self._part == 0 else ()
        self.culprits += [Flaw.CRASHES] * (Flaw.CRASHES in flaws)
        if Flaw.FAILS in flaws:
            state[positions] = -1
            raise EngineError("a flawed token")
        return hidden(self._part, state[: positions[-1] + 1].astype(int).tolist())[positions[0] :]
