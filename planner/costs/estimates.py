"""Figures that were not measured, from those that were, and nodes that count as one kind."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from ...core.values import LOSSY_CODECS, Address
from .facts import Chain, CodecCost, Layer, Machine

# One core of a desktop processor. Only the proportions matter.
_MULTIPLY_ADDS_A_MS = 40e6
_BYTES_A_MS = 10e6
_LAYER_MS = 0.005

LEAN_FACTOR = 1.3
USUAL_OWN_MEMORY = 113_000_000

# Nodes count as one kind while their figures are within these factors.
_SPEED = 1.15
_LINK = 1.3
_MEMORY = 1.05


def usual_times(chain: Chain) -> list[float]:
    return [_usual_ms(layer) for layer in chain.layers]


def filled_in(
    chain: Chain, measured: Mapping[int, float], stock: Sequence[tuple[Layer, float]], pace: float
) -> tuple[float, ...]:
    """A layer that was not timed goes at the pace of those that use their weights most like it.

    `pace` is against a desktop's core, for when nothing was timed.
    """
    timed = [*((chain.layers[index], time) for index, time in measured.items()), *stock]

    def estimate(layer: Layer) -> float:
        distances = [abs(math.log((layer.reuse + 1) / (other.reuse + 1))) for other, _ in timed]
        least = min(distances, default=0)
        like = [pair for pair, distance in zip(timed, distances, strict=True) if distance == least]
        usual = sum(_usual_ms(other) for other, _ in like)
        return _usual_ms(layer) * (sum(time for _, time in like) / usual if like else pace or 1)

    return tuple(
        measured[index] if index in measured else estimate(layer)
        for index, layer in enumerate(chain.layers)
    )


def usual_machine(chain: Chain, model_ms: float) -> Machine:
    """One that runs the whole model in this time, and is ordinary otherwise."""
    usual = usual_times(chain)
    pace = model_ms / sum(usual)
    times = tuple(pace * time for time in usual)
    quantising = CodecCost(1.0 * pace, 0.6 * pace)
    return Machine(
        megabits=100,
        layers_ms=times,
        lean_ms=tuple(LEAN_FACTOR * time for time in times),
        own_memory=USUAL_OWN_MEMORY,
        round_trip_ms=1,
        message_ms=0.3 * pace,
        megabyte_ms=1.0 * pace,
        codecs={
            "lossless": CodecCost(4.0 * pace, 1.5 * pace),
            **dict.fromkeys(sorted(LOSSY_CODECS), quantising),
        },
        batched_dense=0.4,
    )


def _usual_ms(layer: Layer) -> float:
    arithmetic = layer.weights / 4 * layer.reuse / _MULTIPLY_ADDS_A_MS
    weights = layer.weights / _BYTES_A_MS if layer.reuse else 0
    return max(arithmetic, weights) + layer.held / _BYTES_A_MS / 4 + _LAYER_MS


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
        one.copies_weights == other.copies_weights
        and within(_SPEED, one.model_ms, other.model_ms)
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
        int8_speedup=fmean(each.int8_speedup for each in machines),
    )
