"""The orders in which stages may take nodes.

A pool is a list of moves. A move takes a group of nodes, and leads from one state to a later one.
State 0 has taken none, and no path takes a node twice.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import product
from math import prod
from typing import NamedTuple

from .facts import Fleet, Machine
from .layout import Group

_MOST_STEPS = 40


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
    steps = min(len(nodes), _MOST_STEPS)
    ends = [len(nodes) * step // steps for step in range(steps + 1)]
    for before in range(steps):
        for after in range(before + 1, steps + 1):
            yield Move(before, after, nodes[ends[before] : ends[after]])
