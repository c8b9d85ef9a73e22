"""Making a graph compute in float32, whatever it was saved in."""

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, helper, version_converter

from ...core.store import Store
from ...errors import ModelError
from ..graph import Graph, all_nodes, subgraphs
from ..weights import all_tensors, stored_tensor, tensor_value

_HALF, _FLOAT = TensorProto.FLOAT16, TensorProto.FLOAT
_FIRST_OPSET_WITH_AXES = 13


def has_float16(graph: Graph) -> bool:
    return any(weight.data_type == _HALF for weight in graph.weights.values())


def widen(model: ModelProto, store: Store) -> None:
    """Alters `model`. Its inputs and outputs keep their types, so its callers see no change."""
    graph = model.graph
    nodes = list(all_nodes(graph))
    for tensor in all_tensors(graph):
        if tensor.data_type == _HALF:
            wide = tensor_value(tensor, store).astype(np.float32)
            tensor.CopyFrom(stored_tensor(tensor.name, wide, store))
    for attribute in (each for node in nodes for each in node.attribute):
        if attribute.name in ("to", "dtype") and attribute.i == _HALF:
            attribute.i = _FLOAT
    bodies = [body for node in nodes for body in subgraphs(node)]
    for value in (v for body in bodies for v in (*body.input, *body.output, *body.value_info)):
        if value.type.tensor_type.elem_type == _HALF:
            value.type.tensor_type.elem_type = _FLOAT
    _cast_at_the_ends(graph)


def _cast_at_the_ends(graph: GraphProto) -> None:
    inputs, outputs = (
        {value.name for value in values if value.type.tensor_type.elem_type == _HALF}
        for values in (graph.input, graph.output)
    )
    wide = {name: f"{name} (float32)" for name in inputs | outputs}
    for node in all_nodes(graph):
        node.input[:] = [wide.get(name, name) for name in node.input]
        node.output[:] = [wide.get(name, name) for name in node.output]
    for weight in graph.initializer:
        weight.name = wide.get(weight.name, weight.name)
    for name in sorted(wide):
        if name in inputs:
            graph.node.append(helper.make_node("Cast", [name], [wide[name]], to=_FLOAT))
        else:
            graph.node.append(helper.make_node("Cast", [wide[name]], [name], to=_HALF))


def with_scales_by_channel(model: ModelProto) -> ModelProto:
    """In an opset whose DequantizeLinear takes an axis."""
    if Graph.of(model).opset >= _FIRST_OPSET_WITH_AXES:
        return model
    try:
        return version_converter.convert_version(model, _FIRST_OPSET_WITH_AXES)
    except (RuntimeError, version_converter.ConvertError) as error:
        raise ModelError(
            f"int8 needs opset {_FIRST_OPSET_WITH_AXES}, and the model cannot be converted to it: "
            f"{str(error).rpartition('failed: ')[2]}\nExport it with a later opset."
        ) from None
