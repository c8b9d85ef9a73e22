"""Figures that were not measured, from those that were."""

import math
from collections.abc import Mapping, Sequence

from .facts import Chain, CodecCost, Layer, Machine

# One core of a desktop processor. Only the proportions matter.
_MULTIPLY_ADDS_A_MS = 40e6
_BYTES_A_MS = 10e6
_LAYER_MS = 0.005

LEAN_FACTOR = 1.3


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
        own_memory=110_000_000,
        round_trip_ms=1,
        message_ms=0.3 * pace,
        megabyte_ms=1.0 * pace,
        codecs={
            "lossless": CodecCost(4.0 * pace, 1.5 * pace),
            **dict.fromkeys(("fp16", "q8", "q4", "q2"), quantising),
        },
        batched_dense=0.4,
    )


def _usual_ms(layer: Layer) -> float:
    arithmetic = layer.weights / 4 * layer.reuse / _MULTIPLY_ADDS_A_MS
    weights = layer.weights / _BYTES_A_MS if layer.reuse else 0
    return max(arithmetic, weights) + layer.held / _BYTES_A_MS / 4 + _LAYER_MS
