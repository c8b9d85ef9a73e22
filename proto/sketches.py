"""A tensor as a small map of its magnitudes, so that a heat map costs the network next to nothing.

    (batch, channels, height, width)    the mean over the channels, wherever those are
    (batch, tokens, features)           tokens down, features across
    (batch, units)                      one row; so are the channels of a single pixel

Only the first of a batch is sketched. Neighbours are averaged until the map is small.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ..core.values import Array, Tensors
from . import wire_pb2 as wire

MAX_ACROSS = 64
MAX_IN_ONE_ROW = 1024


def map_axes(shape: Sequence[int], channels_last: bool) -> tuple[int, int]:
    """The axes that run down and across, for a shape of at least two."""
    rank = len(shape)
    across = rank - 2 if channels_last and rank > 3 else rank - 1
    if rank > 3 and shape[across - 1] == shape[across] == 1:
        return 0, rank - 1 if channels_last else 1
    return across - 1, across


def max_columns(rows: int) -> int:
    return MAX_ACROSS if rows > 1 else MAX_IN_ONE_ROW


def sketches(arrays: Tensors, taps: Iterable[wire.Tap]) -> Iterator[wire.Sketch]:
    """Of those tapped tensors that are among these, and hold numbers."""
    for tap in taps:
        array = arrays.get(tap.tensor)
        if array is not None and array.size and array.dtype.kind not in "OSUTc":
            small = _small_map(np.atleast_2d(array)[:1], tap.channels_last)
            values = small.ravel().tolist()
            yield wire.Sketch(tap=tap, shape=array.shape, columns=small.shape[1], values=values)


def _small_map(array: Array, channels_last: bool) -> Array:
    kept = map_axes(array.shape, channels_last)
    others = tuple(axis for axis in range(array.ndim) if axis not in kept)
    with np.errstate(all="ignore"):
        plane = np.abs(array.astype(np.float32)).mean(others)
        return _pooled(_pooled(plane, MAX_ACROSS).T, max_columns(len(plane))).T


def _pooled(plane: Array, most: int) -> Array:
    """With no more than this many rows."""
    bounds = np.linspace(0, len(plane), min(len(plane), most) + 1).astype(int)
    means: Array = np.add.reduceat(plane, bounds[:-1]) / np.diff(bounds)[:, None]
    return means
