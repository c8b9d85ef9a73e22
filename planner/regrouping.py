"""Better groups of nodes for a pipeline's stages, where there are too many to try them all.

It makes small changes at random, and gives each the best cuts. At first it also keeps changes
that lose a little, since one that helps often needs another before it. The seed is fixed, so a
case always gets the same plan.
"""

from collections.abc import Sequence
from random import Random

import numpy as np

from .layout import Group
from .rates import Table

_TRIES = 3000
_WORK = 4e8
"""Stages times pairs of joints, over all tries: about a second."""

_FIRST_LOSS = 0.02


def regrouped(table: Table, groups: Sequence[Group]) -> list[Group]:
    """In the order of their stages. The last ones may be left without any."""
    random, first = Random(0), table.first_rates().astype(np.float32)

    def rate(groups: list[Group]) -> float:
        reached, most = first, 0.0
        for group in groups:
            reached = np.minimum(table.rates(group), reached[:, None]).max(axis=(0, 1))
            most = max(most, reached[-1])
        return most

    best = current = list(groups)
    best_rate = current_rate = rate(best)
    tries = min(_TRIES, int(_WORK / len(groups) / len(table.joints) ** 2))
    for left in range(tries, 0, -1):
        changed = _changed(current, random)
        if (found := rate(changed)) >= current_rate * (1 - _FIRST_LOSS * left / tries):
            current, current_rate = changed, found
        if found > best_rate:
            best, best_rate = changed, found
    return best


def _changed(groups: list[Group], random: Random) -> list[Group]:
    lists = [list(group) for group in groups]
    one, other = random.choice(lists), random.choice(lists)
    node = one.pop(random.randrange(len(one)))
    match random.choice(("join", "join", "swap", "swap", "alone", "reorder")):
        case "swap" if other:
            one.append(other.pop(random.randrange(len(other))))
            other.append(node)
        case "alone":
            lists.insert(random.randint(0, len(lists)), [node])
        case "reorder":
            lists.insert(random.randint(0, len(lists)), [node, *one])
            one.clear()
        case _:
            other.append(node)
    return [tuple(sorted(each)) for each in lists if each]
