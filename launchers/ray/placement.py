"""Which of Ray's hosts each node should start on. No I/O, no threads and no clock."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeAlias

Resources: TypeAlias = Mapping[str, float]


def room(has: Resources, needs: Resources) -> int:
    """How many nodes fit."""
    return int(min(has.get(name, 0) // amount for name, amount in needs.items()))


def spread(counts: Sequence[int], rooms: Mapping[str, int]) -> list[str]:
    """A host for each replica of each part, in order. The hosts must have room for all."""
    taken: Counter[str] = Counter()
    hosts: list[list[str]] = [[] for _ in counts]
    # Parts with many replicas go first, while every host still has room for one of them.
    for part in sorted(range(len(counts)), key=lambda part: -counts[part]):
        for _ in range(counts[part]):
            *_, host = min(
                (hosts[part].count(host), taken[host] / places, -places, host)
                for host, places in rooms.items()
                if taken[host] < places
            )
            hosts[part].append(host)
            taken[host] += 1
    return [host for replicas in hosts for host in replicas]
