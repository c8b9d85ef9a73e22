"""Weights kept apart from their graph, a file each.

A graph is then small however large its model, so cutting is cheap. And a node that already has
a layer's weights is never sent them again, whichever slice they are part of.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, numpy_helper

from ..core import dtypes
from ..core.store import Store
from ..core.values import Array, Slice, Tensors
from ..engine.ort import OrtEngine
from ..errors import ModelError
from .graph import Graph, subgraphs

INLINE_BYTES = 16 * 1024
"""Smaller tensors stay in the graph, where shape inference can read them."""


def all_tensors(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
        for body in subgraphs(node):
            yield from all_tensors(body)


def location(tensor: TensorProto) -> str | None:
    """The file that holds a tensor's data, if the graph does not."""
    return _external(tensor).get("location")


def stored_tensor(name: str, array: Array, store: Store) -> TensorProto:
    tensor = TensorProto(name=name, data_type=dtypes.onnx_type(array.dtype), dims=array.shape)
    _place(tensor, dtypes.to_raw(array), store)
    return tensor


def move_to_store(model: ModelProto, folder: Path, store: Store) -> None:
    """Rewrite a model's tensors, one at a time. `folder` is where its own data files are."""
    for tensor in all_tensors(model.graph):
        if location(tensor) is not None:
            _place(tensor, _read_external(tensor, folder), store)
        elif tensor.data_type != dtypes.STRING and _byte_size(tensor) >= INLINE_BYTES:
            _place(tensor, tensor.raw_data or dtypes.to_raw(numpy_helper.to_array(tensor)), store)


def data_files(model: ModelProto) -> list[str]:
    return sorted({name for tensor in all_tensors(model.graph) if (name := location(tensor))})


def save_slice(model: ModelProto, store: Store) -> Slice:
    return Slice(store.add(model.SerializeToString(deterministic=True)), tuple(data_files(model)))


def open_probe(probe: ModelProto, store: Store) -> OrtEngine:
    """For a graph that runs once at most. It is stored first, as its weights must lie beside it."""
    return OrtEngine(store.path(save_slice(probe, store).graph), optimise=False)


def values_of(graph: Graph, names: Iterable[str], frame: Tensors, store: Store) -> dict[str, Array]:
    """These tensors as the graph computes them for a frame, with the frame's own."""
    if not (wanted := [name for name in dict.fromkeys(names) if name not in frame]):
        return dict(frame)
    probe = graph.extract(graph.ancestors(wanted), frame, wanted)
    return {**frame, **open_probe(probe, store).run(frame)}


def constant_value(graph: Graph, name: str, store: Store) -> Array:
    """The value of a weight, or of a tensor that is computed from weights alone."""
    tensor = graph.weights.get(name)
    if tensor is None:
        return values_of(graph, [name], {}, store)[name]
    return tensor_value(tensor, store)


def tensor_value(tensor: TensorProto, store: Store) -> Array:
    if file := location(tensor):
        return dtypes.from_raw(
            tensor.data_type, tensor.dims, np.memmap(store.path(file), mode="r").data
        )
    return numpy_helper.to_array(tensor)


def weight_bytes(graph: Graph, nodes: Sequence[int]) -> dict[str, int]:
    """The size of each weight that these nodes read, directly or through other constants."""
    constants = [name for node in nodes for name in graph.reads[node] if name in graph.constants]
    constants += [name for other in graph.ancestors(constants) for name in graph.reads[other]]
    sizes = {name: _byte_size(graph.weights[name]) for name in constants if name in graph.weights}
    for node in nodes:
        for body in subgraphs(graph.nodes[node]):
            sizes[f"{node}/{body.name}"] = sum(map(_byte_size, all_tensors(body)))
    return sizes


def largest_copied(graph: Graph, nodes: Iterable[int]) -> int:
    """The most that copies of one of their weights take while they load.

    A table that is only looked up in is never copied. A convolution's weights are copied twice.
    """
    copies = {"Gather": 0, "Conv": 2}
    sizes = (
        copies.get(graph.nodes[node].op_type, 1) * size
        for node in nodes
        for size in weight_bytes(graph, [node]).values()
    )
    return max(sizes, default=0)


def data_file(folder: Path, name: str) -> Path:
    """One of the data files of a model in `folder`."""
    relative = PurePosixPath(name.replace("\\", "/"))
    if relative.is_absolute() or ".." in relative.parts or ":" in name:
        raise ModelError(
            f"the model keeps weights in '{name}', outside its own folder. "
            "Save it again with its data files beside it."
        )
    if not (folder / relative).is_file():
        raise ModelError(
            f"the model keeps weights in '{name}', which is not in {folder}. "
            "Copy that file along with the model."
        )
    return folder / relative


def _byte_size(tensor: TensorProto) -> int:
    return dtypes.byte_size(tensor.data_type, tensor.dims)


def _external(tensor: TensorProto) -> dict[str, str]:
    if tensor.data_location != TensorProto.EXTERNAL:
        return {}
    return {entry.key: entry.value for entry in tensor.external_data}


def _read_external(tensor: TensorProto, folder: Path) -> bytes:
    external = _external(tensor)
    path = data_file(folder, external["location"])
    with path.open("rb") as file:
        file.seek(int(external.get("offset", 0)))
        data = file.read(_byte_size(tensor))
    if len(data) < _byte_size(tensor):
        raise ModelError(f"{path} ends before the weight '{tensor.name}' does. Copy it again.")
    return data


def _place(tensor: TensorProto, data: bytes | memoryview, store: Store) -> None:
    placed = TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
    if len(data) < INLINE_BYTES:
        placed.raw_data = bytes(data)
    else:
        placed.data_location = TensorProto.EXTERNAL
        placed.external_data.add(key="location", value=store.add(data))
    tensor.CopyFrom(placed)
