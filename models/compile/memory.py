"""The sizes from which a part's memory follows."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
from onnx import helper

from ...core import dtypes
from ...core.store import Store
from ...core.values import Part, PictureInput
from ...engine.base import EngineError
from ...engine.memory import QUEUED_FRAMES, Need
from ..graph import Graph
from ..shapes import known_shape, shapes_in_a_run, tensor_bytes, working_bytes
from ..weights import largest_copied

NORMALISER_COPIES = 2


def need_of(part: Part, store: Store) -> Need:
    """As its node will find it."""
    graph, *weights = (store.path(file).stat().st_size for file in part.slice.files)
    return Need.of(graph, weights, part)


def with_all_shapes(sized: Graph, store: Store) -> Graph:
    """Those that inference cannot find come from a run on zeros, if the inputs' own are known."""
    shapes = {name: known_shape(sized, name) for name in sized.inputs}
    is_open = any(known_shape(sized, name) is None for name in sized.producer)
    kinds = {name: sized.element_type(name) for name in sized.inputs}
    if not is_open or None in shapes.values() or {0, dtypes.STRING} & {*kinds.values()}:
        return sized
    zeros = {name: np.zeros(shapes[name] or (), dtypes.numpy_type(kinds[name])) for name in kinds}
    with suppress(EngineError):
        found = shapes_in_a_run(sized, range(len(sized.nodes)), zeros, store)
        types = {
            name: helper.make_tensor_type_proto(sized.element_type(name), shape)
            for name, shape in found.items()
        }
        return replace(sized, types={**sized.types, **types})
    return sized


def with_sizes(part: Part, piece: Graph, sized: Graph, picture: PictureInput | None) -> Part:
    taken = {name: tensor_bytes(sized, name) or 0 for name in piece.inputs}
    sent = sum(tensor_bytes(sized, name) or 0 for name in piece.outputs)
    as_tensors, normalising = sum(taken.values()), 0
    if picture and picture.tensor in taken:
        normalising = NORMALISER_COPIES * taken[picture.tensor]
        taken[picture.tensor] = math.prod((picture.height, picture.width, picture.channels))
    # A frame's outputs take the room of its inputs until they are sent.
    running = max(as_tensors, sent)
    return replace(
        part,
        working_bytes=working_bytes(piece, sized) * part.batch.size,
        queue_bytes=(QUEUED_FRAMES * sum(taken.values()) + running) * part.batch.size,
        largest_bytes=max(largest_copied(piece, range(len(piece.nodes))), 1),
        handling_bytes=(normalising + sent) * part.batch.size,
    )
