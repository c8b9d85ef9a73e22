"""A way to run a chain on a fleet."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from ..core.values import Address, Codec

Split: TypeAlias = Literal["nodes", "shards", "tiles"]
Goal: TypeAlias = Literal["throughput", "latency"]
Group: TypeAlias = tuple[Address, ...]


@dataclass(frozen=True)
class Stage:
    """A role: the layers between two cuts."""

    start: int
    stop: int
    parts: tuple[Group, ...]
    """The replicas of each part."""
    split: Split = "nodes"
    shares: tuple[float, ...] = (1.0,)
    codec: Codec = "none"
    batch: int = 1

    @property
    def nodes(self) -> Group:
        return tuple(node for replicas in self.parts for node in replicas)


Layout: TypeAlias = tuple[Stage, ...]


def nodes_of(layout: Layout) -> Group:
    return tuple(dict.fromkeys(node for stage in layout for node in stage.nodes))
