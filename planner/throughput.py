"""The most frames a second, with each node in one stage.

A pipeline is as fast as its slowest stage, and a stage's rate depends only on its nodes and on
its two *joints*: the cut, the codec there, and how many shards want a copy. So the best way to
reach a joint with certain nodes taken is all that must be remembered. Given every cut and every
way to take nodes, that is exact.
"""

from collections.abc import Iterable
from itertools import groupby

import numpy as np

from ..core.values import Array
from .layout import Layout
from .pools import Move
from .rates import Table


def fastest(table: Table, moves: Iterable[Move]) -> Layout | None:
    """`moves` come in the order of the states that they start from."""
    best = {0: table.first_rates().astype(np.float32)}
    came: dict[int, list[Move]] = {}
    for before, onward in groupby(moves, key=lambda move: move.before):
        reached = np.flatnonzero(best.get(before, ()))
        for move in onward if len(reached) else ():
            rates = _onward(table, best[before], reached, move).max(axis=0)
            best[move.after] = np.maximum(best.get(move.after, rates), rates)
            came.setdefault(move.after, []).append(move)
    state = max(sorted(best), key=lambda state: best[state][-1])
    if not best[state][-1]:
        return None
    stages, joint = [], len(table.joints) - 1
    while state:
        for move in came[state]:
            reached = np.flatnonzero(best[move.before])
            rates = _onward(table, best[move.before], reached, move)[:, joint]
            if rates.max() >= best[state][joint]:
                break
        first = int(reached[rates.argmax()])
        stages.append(table.stage(move.nodes, first, joint))
        state, joint = move.before, first
    return tuple(reversed(stages))


def _onward(table: Table, best: Array, reached: Array, move: Move) -> Array:
    rates: Array = table.rates(move.nodes)[:, reached].max(axis=0)
    return np.minimum(rates, best[reached, None], out=rates)
