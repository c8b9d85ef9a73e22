"""The cuts of a deployment, and the heat map of one from the sketches of its pieces."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...core.values import INITIALIZER, Array
from ...models.compile.codecs import channel_axis
from ...models.compile.compiler import Compiled
from ...proto import wire_pb2 as wire
from ...proto.sketches import MAX_ACROSS, map_axes, max_columns

# As shards.py and tiles/rewrite.py in models/compile/ name their pieces.
_TILE = re.compile(r"(?P<whole>.+)#\d+\[(?P<axes_before>(?::,)*)(?P<start>\d+):\d+\]", re.DOTALL)
_SHARD = re.compile(r"(?P<whole>.+)\[(?P<start>\d+):\d+\]", re.DOTALL)
_PEAK = 99.5
"""The percentile that gets the hottest colour, so that one loud spot does not hide the rest."""


@dataclass(frozen=True)
class _Piece:
    """Where a tensor that travels lies in one of the model's own."""

    whole: str
    first_unit: int = 0
    tiled_axis: int | None = None
    first_row: int = 0

    def start(self, axis: int, unit_axis: int) -> int:
        return self.first_unit * (axis == unit_axis) + self.first_row * (axis == self.tiled_axis)


@dataclass(frozen=True)
class Cut:
    """One of the model's tensors that leaves a role, whole or in pieces."""

    tensor: str
    role: str
    layer: str
    channels_last: bool
    pieces: dict[str, _Piece] = field(default_factory=dict)

    @property
    def taps(self) -> list[wire.Tap]:
        return [wire.Tap(tensor=name, channels_last=self.channels_last) for name in self.pieces]


def cuts_of(compiled: Compiled) -> dict[str, Cut]:
    """By tensor, in running order."""
    graph, deployment = compiled.model.graph, compiled.deployment
    cuts: dict[str, Cut] = {}
    for edge in deployment.edges:
        if edge.source == INITIALIZER:
            continue
        name = edge.stands_for or edge.tensor
        piece = _Piece(name) if name in graph.producer else _piece_named(name)
        if piece.whole not in cuts:
            is_last = channel_axis(graph, piece.whole, 4) == 3
            layer = compiled.model.layers.maker(piece.whole)
            role = deployment.parts[edge.source].role
            cuts[piece.whole] = Cut(
                piece.whole, role, layer.name if layer else piece.whole, is_last
            )
        cuts[piece.whole].pieces[name] = piece
    return cuts


def _piece_named(name: str) -> _Piece:
    tile = _TILE.fullmatch(name)
    name = tile["whole"] if tile else name
    rows = (tile["axes_before"].count(","), int(tile["start"])) if tile else (None, 0)
    shard = _SHARD.fullmatch(name)
    return _Piece(shard["whole"], int(shard["start"]), *rows) if shard else _Piece(name, 0, *rows)


def heat_map(cut: Cut, sketches: Iterable[wire.Sketch]) -> dict[str, Any] | None:
    """`levels` run from 0 at `low` to 255 at `high`. One that is not a finite number is -1."""
    own = [sketch for sketch in sketches if sketch.tap.tensor in cut.pieces]
    if not own:
        return None
    plane, shape = _joined(cut, own)
    is_flat = len(plane) == 1
    finite = plane[np.isfinite(plane)]
    low, high = (finite.min(), np.percentile(finite, _PEAK)) if finite.size else (0.0, 0.0)
    if high == low and finite.size:
        high = finite.max()
    with np.errstate(all="ignore"):
        levels = np.clip((plane - low) / ((high - low) or 1), 0, 1) * 255
    return {
        "tensor": cut.tensor,
        "shape": shape,
        "layout": "flat" if is_flat else "channels" if len(shape) > 3 else "rows",
        "columns": math.ceil(math.sqrt(plane.size)) if is_flat else plane.shape[1],
        "levels": np.where(np.isfinite(plane), levels, -1).round().astype(int).ravel().tolist(),
        "low": float(low),
        "high": float(high),
    }


def _joined(cut: Cut, sketches: list[wire.Sketch]) -> tuple[Array, list[int]]:
    """Tiles lie below each other. Shards lie side by side, or on top if they hold channels."""
    rank = max(len(sketches[0].shape), 2)
    units = 1 if rank > 3 and not cut.channels_last else rank - 1
    shapes = [[1, 1, *sketch.shape][-rank:] for sketch in sketches]
    starts = [
        [cut.pieces[sketch.tap.tensor].start(axis, units) for axis in range(rank)]
        for sketch in sketches
    ]
    shape = np.add(starts, shapes).max(axis=0).tolist()
    down, across = map_axes(shape, cut.channels_last)
    rows = 1 if down == 0 else min(shape[down], MAX_ACROSS)
    columns = min(shape[across], max_columns(rows))
    sums, weights = np.zeros((2, rows, columns))
    for sketch, start, size in zip(sketches, starts, shapes, strict=True):
        small = np.reshape(sketch.values, (-1, sketch.columns))
        (ys, from_ys), (xs, from_xs) = (
            _covered(start[axis] / shape[axis], size[axis] / shape[axis], cells, own)
            for axis, cells, own in ((down, rows, len(small)), (across, columns, sketch.columns))
        )
        weight = size[units] if rank > 3 else 1
        sums[ys, xs] += small[np.ix_(from_ys, from_xs)] * weight
        weights[ys, xs] += weight
    return sums / np.maximum(weights, 1), shape[rank - len(sketches[0].shape) :]


def _covered(start: float, length: float, cells: int, own_cells: int) -> tuple[slice, Array]:
    """The map's cells under a piece, which is given as shares; and the piece's cell for each."""
    first, end = round(start * cells), round((start + length) * cells)
    centres = (np.arange(end - first) + 0.5) / max(end - first, 1)
    return slice(first, end), (centres * own_cells).astype(int)
