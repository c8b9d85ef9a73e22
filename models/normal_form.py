"""Bringing any ONNX model to the one form that the rest of this package expects.

In that form nodes are in running order and all are needed, constants are initializers, inputs
are real inputs, large weights are in the store, and every tensor has a type.
"""

import heapq
import re
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import onnx
import onnx.inliner
from onnx import GraphProto, ModelProto, TensorProto, helper

from ..core.store import Store
from ..core.values import Slice
from ..errors import ModelError
from .graph import Graph, all_nodes, attribute_of, reads_of
from .module_paths import SCOPES_KEY
from .shapes import with_inferred_types
from .weights import move_to_store, open_probe, save_slice

# Exporters stamp the newest IR version that they know, which a node's runtime may refuse.
# The opset decides what a graph means, and every runtime that we support reads this version.
IR_VERSION = 10


def store_in_normal_form(model: ModelProto, folder: Path, store: Store) -> Slice:
    """Store the whole model as one slice. `folder` holds its data files. Alters `model`."""
    model.ir_version = IR_VERSION
    move_to_store(model, folder, store)
    if model.functions:
        model = onnx.inliner.inline_local_functions(model, convert_version=True)
    _drop_exporters_notes(model.graph)
    _lift_constants(model.graph)
    _unzip_maps(model.graph)
    _sort_and_prune(model.graph)
    model = with_inferred_types(model)
    _forget_doubtful_sizes(model.graph)
    _add_runtime_types(model, store)
    return save_slice(model, store)


def _forget_doubtful_sizes(graph: GraphProto) -> None:
    """With ceil_mode, inference can count a last window that the runtime leaves out."""
    if any(attribute_of(node, "ceil_mode", 0) for node in graph.node):
        for value in graph.value_info:
            for size in value.type.tensor_type.shape.dim:
                size.Clear()


def _drop_exporters_notes(graph: GraphProto) -> None:
    """PyTorch gives each node a stack trace, which every node of the cluster would hold twice."""
    for node in all_nodes(graph):
        for entry in [entry for entry in node.metadata_props if entry.key != SCOPES_KEY]:
            node.metadata_props.remove(entry)


def _lift_constants(graph: GraphProto) -> None:
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            weight = graph.initializer.add()
            weight.CopyFrom(node.attribute[0].t)
            weight.name = node.output.pop()  # With no output, the node is pruned.
    for sparse in graph.sparse_initializer:
        graph.node.append(
            helper.make_node("Constant", [], [sparse.values.name], sparse_value=sparse)
        )
    del graph.sparse_initializer[:]
    # Old files list their weights as inputs too.
    weights = {weight.name for weight in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    del graph.input[:]
    graph.input.extend(inputs)


def _unzip_maps(graph: GraphProto) -> None:
    """scikit-learn's classifiers end by turning their probabilities into dicts. Keep the tensor."""
    outputs = {value.name: value for value in graph.output}
    for node in graph.node:
        if node.op_type == "ZipMap" and node.output[0] in outputs:
            outputs[node.output[0]].ClearField("type")
            node.CopyFrom(helper.make_node("Identity", node.input, node.output, node.name))


def _sort_and_prune(graph: GraphProto) -> None:
    """Keep the file's order wherever it can be run.

    onnx-ir's passes do this too, but copy the whole graph twice and need SymPy.
    """
    index, sorter = Graph.of(ModelProto(graph=graph)), TopologicalSorter[int]()
    for node in index.ancestors(index.outputs):
        sorter.add(node, *(index.producer[n] for n in index.reads[node] if n in index.producer))
    try:
        sorter.prepare()
    except CycleError:
        raise ModelError("its nodes form a cycle, so it cannot be run. Export it again.") from None
    ready, order = sorted(sorter.get_ready()), []
    while ready:
        order.append(index.nodes[first := heapq.heappop(ready)])
        sorter.done(first)
        for node in sorter.get_ready():
            heapq.heappush(ready, node)
    read = {name for node in order for name in reads_of(node)}.union(index.outputs)
    del graph.node[:], graph.initializer[:]
    graph.node.extend(order)
    graph.initializer.extend(weight for name, weight in index.weights.items() if name in read)


def _add_runtime_types(model: ModelProto, store: Store) -> None:
    """Ask ONNX Runtime about what follows operators that only it knows.

    Loading the model is also the check that nodes will be able to run it.
    """
    graph = Graph.of(model)
    outputs = {value.name: value for value in model.graph.output}
    untyped = [name for name in graph.producer if not graph.element_type(name)]
    asked = list(dict.fromkeys([*outputs, *untyped]))
    probe = graph.extract(range(len(graph.nodes)), graph.inputs, asked)
    found = open_probe(probe, store).output_types
    for name in untyped:
        if match := re.fullmatch(r"tensor\((\w+)\)", found[name]):
            value = outputs[name] if name in outputs else model.graph.value_info.add(name=name)
            value.type.tensor_type.elem_type = TensorProto.DataType.Value(match[1].upper())
