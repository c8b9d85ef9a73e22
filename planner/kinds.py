"""Nodes that differ only by the noise of measuring count as one kind."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from ..core.values import Address
from .facts import CodecCost, Machine

_SPEED = 1.15
_LINK = 1.3
_MEMORY = 1.05


def in_kinds(nodes: Mapping[Address, Machine]) -> dict[Address, Machine]:
    groups: list[list[Address]] = []
    for node in sorted(nodes, key=lambda node: nodes[node].model_ms):
        group = next((g for g in groups if _are_alike(nodes[g[0]], nodes[node])), None)
        if group is None:
            groups.append(group := [])
        group.append(node)
    means = [_mean([nodes[node] for node in group]) for group in groups]
    kind = {node: mean for group, mean in zip(groups, means, strict=True) for node in group}
    return {node: kind[node] for node in nodes}


def sped_up(machine: Machine, speed: float) -> Machine:
    return replace(
        machine,
        layers_ms=tuple(time / speed for time in machine.layers_ms),
        lean_ms=tuple(time / speed for time in machine.lean_ms),
        message_ms=machine.message_ms / speed,
        megabyte_ms=machine.megabyte_ms / speed,
        codecs={
            c: CodecCost(*(time / speed for time in cost)) for c, cost in machine.codecs.items()
        },
    )


def _are_alike(one: Machine, other: Machine) -> bool:
    def within(factor: float, a: float, b: float) -> bool:
        return a == b or max(a, b) <= factor * min(a, b)  # Room may be below 0.

    return (
        within(_SPEED, one.model_ms, other.model_ms)
        and within(_LINK, one.megabits, other.megabits)
        and within(_MEMORY, one.room, other.room)
    )


def _mean(machines: Sequence[Machine]) -> Machine:
    """With the least memory, since a plan must fit each of them."""

    def means(rows: Sequence[Sequence[float]]) -> tuple[float, ...]:
        return tuple(map(fmean, zip(*rows, strict=True)))

    return replace(
        min(machines, key=lambda machine: machine.room),
        megabits=fmean(each.megabits for each in machines),
        layers_ms=means([each.layers_ms for each in machines]),
        lean_ms=means([each.lean_ms for each in machines]),
        round_trip_ms=fmean(each.round_trip_ms for each in machines),
        message_ms=fmean(each.message_ms for each in machines),
        megabyte_ms=fmean(each.megabyte_ms for each in machines),
        codecs={
            codec: CodecCost(*means([each.codec(codec) for each in machines]))
            for codec in machines[0].codecs
        },
        batched_dense=fmean(each.batched_dense for each in machines),
        batched_other=fmean(each.batched_other for each in machines),
    )
