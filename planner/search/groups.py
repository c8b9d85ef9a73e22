"""Which nodes serve in which stage: the groups to try, and a local search that improves them.

A move takes a group of nodes, and leads from one state to a later one. State 0 has taken none, and
no path takes a node twice.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from math import prod
from random import Random
from typing import NamedTuple

import numpy as np

from ..costs.facts import Fleet, Group, Machine
from .rates import Table

_MAX_STEPS = 40

_TRIES = 3000
_WORK = 4e8
"""Stages times pairs of boundaries, over all tries: about a second."""

_FIRST_LOSS = 0.02


class Move(NamedTuple):
    before: int
    after: int
    nodes: Group


def kinds(fleet: Fleet) -> list[Group]:
    found = defaultdict(list)
    for node, machine in fleet.nodes.items():
        found[machine].append(node)
    return [tuple(nodes) for nodes in found.values()]


def count_every_way(fleet: Fleet) -> int:
    return prod((len(kind) + 1) * (len(kind) + 2) // 2 for kind in kinds(fleet))


def every_way(fleet: Fleet) -> Iterator[Move]:
    """Nodes of one kind can stand for each other, so a state only counts them."""
    groups = kinds(fleet)
    states = {s: n for n, s in enumerate(product(*(range(len(kind) + 1) for kind in groups)))}
    for taken, before in states.items():
        later = (range(count, len(kind) + 1) for count, kind in zip(taken, groups, strict=True))
        for then in product(*later):
            if then != taken:
                runs = (kind[a:b] for kind, a, b in zip(groups, taken, then, strict=True))
                yield Move(before, states[then], tuple(node for run in runs for node in run))


def promising_orders(fleet: Fleet) -> list[Group]:
    """Early layers want links and speed, and late ones memory; but models differ."""
    keys: list[Callable[[Machine], float]] = [
        lambda machine: machine.model_ms,
        lambda machine: machine.room,
        lambda machine: -machine.megabits * machine.model_ms,
        lambda machine: machine.room * machine.model_ms,
    ]
    nodes = [node for kind in kinds(fleet) for node in kind]
    orders = [tuple(sorted(nodes, key=lambda node: key(fleet.nodes[node]))) for key in keys]
    return list(dict.fromkeys([*orders, *(order[::-1] for order in orders)]))


def in_turn(groups: Iterable[Group]) -> list[Move]:
    """Each stage takes the next of these groups."""
    return [Move(number, number + 1, group) for number, group in enumerate(groups)]


def in_order(nodes: Group) -> Iterator[Move]:
    """Each stage takes the next few. With very many nodes, it takes them several at a time."""
    steps = min(len(nodes), _MAX_STEPS)
    ends = [len(nodes) * step // steps for step in range(steps + 1)]
    for before in range(steps):
        for after in range(before + 1, steps + 1):
            yield Move(before, after, nodes[ends[before] : ends[after]])


def regrouped(table: Table, groups: Sequence[Group]) -> list[Group]:
    """In the order of their stages. The last ones may be left without any.

    It makes small changes from a fixed seed, and gives each the best cuts. At first it also keeps
    those that lose a little, since one that helps often needs another before it.
    """
    random, first = Random(0), table.first_rates().astype(np.float32)

    def rate(groups: list[Group]) -> float:
        reached, most = first, 0.0
        for group in groups:
            reached = np.minimum(table.rates(group), reached[:, None]).max(axis=(0, 1))
            most = max(most, reached[-1])
        return most

    best = current = list(groups)
    best_rate = current_rate = rate(best)
    tries = min(_TRIES, int(_WORK / len(groups) / len(table.boundaries) ** 2))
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
