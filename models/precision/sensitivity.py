"""Finding the convolutions that int8 harms most, which then stay in float.

Each is tried alone in int8. The squares of their errors add up, nearly, to that of them all.
"""

import logging
from collections.abc import Callable, Collection
from contextlib import closing
from itertools import islice

import numpy as np

from ...core.store import Store
from ...core.values import Array
from ..graph import Graph
from .calibrate import Frames, open_for
from .scheme import Candidates

log = logging.getLogger(__name__)

_TOLERATED = 0.25
"""The features' relative error. Up to here, ordinary classifiers keep their answers."""
_WANTED = 0.15
"""A model that is beyond that is brought down to this, as far as it can be cheaply."""
_LEAST_IN_INT8 = 0.7
"""Of the work. With less, little speed is gained, so only an intolerable error goes below it."""
_FRAMES = 6


def harmless(
    exact: Graph,
    candidates: Candidates,
    in_int8: Callable[[Collection[int]], Graph],
    frames: Frames,
    store: Store,
) -> set[int]:
    """The convolutions to run in int8. `in_int8` gives the graph with just those in it."""
    work, names = candidates.convolutions, candidates.features
    if not names:
        return set(work)
    step = max(sum(1 for _ in frames()) // _FRAMES, 1)

    def features(graph: Graph) -> list[Array]:
        with closing(open_for(graph, names, store)) as engine:
            runs = map(engine.run, islice(frames(), 0, step * _FRAMES, step))
            return [values for run in runs for values in run.values()]

    def squared_error(convolutions: Collection[int]) -> float:
        pairs = zip(features(in_int8(convolutions)), expected, strict=True)
        return float(np.mean([_squared_error(*pair) for pair in pairs]))

    expected = features(exact)
    chosen = set(work)
    if squared_error(chosen) <= _TOLERATED**2:
        return chosen
    log.info("Finding the layers that must stay in float")
    harms = {index: squared_error([index]) for index in work}
    worst_first = sorted(work, key=lambda index: -harms[index] / (work[index] or 1))
    left = sum(harms.values())
    room = sum(work.values()) + sum(candidates.dense.values()) - _LEAST_IN_INT8
    for index in worst_first:
        # A layer whose share of the error is below its share of the work is not worth it.
        if left <= _WANTED**2 or harms[index] < left * work[index]:
            break
        if work[index] <= room:
            chosen.remove(index)
            left, room = left - harms[index], room - work[index]
    for index in worst_first:
        if left > _TOLERATED**2 and index in chosen:
            chosen.remove(index)
            left -= harms[index]
    return chosen


def _squared_error(values: Array, expected: Array) -> float:
    if values.shape != expected.shape:  # What the model selects can differ.
        return 1.0
    error = np.square(values - expected).sum() / (np.square(expected).sum() or 1)
    return float(np.nan_to_num(error, posinf=1))
