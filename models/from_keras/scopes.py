"""Finding the layers of a SavedModel, of which only the scopes in its operators' names are left."""

import re
from collections import defaultdict
from typing import Any

import tensorflow as tf

from .names import Call

_LEFT_BY_INLINING = re.compile(r"\bFunc/|(Stateful)?PartitionedCall(_\d+)?/|(in|out)put/(?=_\d+$)")


def mark_scopes(graph: Any, inputs: list[str]) -> list[Call]:
    """End each layer of a GraphDef in Identity nodes, as tracing does for a Keras model."""
    with tf.Graph().as_default() as imported:
        tf.import_graph_def(graph, name="")
    variable = set(inputs)
    operators = []
    for operator in imported.get_operations():  # An import leaves them in running order.
        if any(tensor.name in variable for tensor in operator.inputs):
            variable.update(tensor.name for tensor in operator.outputs)
            operators.append(operator)
    ends: dict[str, Any] = {}
    calls = _calls(operators, 0, ends)
    _insert_markers(graph, ends)
    return calls[0].inner if len(calls) == 1 and calls[0].inner else calls  # less the model's own


def _calls(operators: list[Any], depth: int, ends: dict[str, Any]) -> list[Call]:
    """The scopes at this depth. One with several inner scopes is taken for a nested model."""
    scopes = defaultdict(list)
    for operator in operators:
        *path, _ = _LEFT_BY_INLINING.sub("", operator.name).split("/")
        if len(path) > depth:
            scopes[path[depth]].append(operator)
    if depth and len(scopes) < 2:
        return []
    calls = []
    for name, members in scopes.items():
        leaving = {
            tensor.name: tensor.dtype
            for operator in members
            for tensor in operator.outputs
            if not set(tensor.consumers()).issubset(members)
        }
        ends |= leaving
        markers = tuple(f"{_marker(tensor)}:0" for tensor in leaving)
        calls.append(Call(name, markers, _calls(members, depth + 1, ends)))
    return calls


def _insert_markers(graph: Any, ends: dict[str, Any]) -> None:
    for node in graph.node:
        for position, name in enumerate(node.input):
            if (tensor := name if ":" in name else f"{name}:0") in ends:
                node.input[position] = _marker(tensor)
    for tensor, dtype in ends.items():
        marker = graph.node.add(name=_marker(tensor), op="Identity", input=[tensor])
        marker.attr["T"].type = dtype.as_datatype_enum


def _marker(tensor: str) -> str:
    return tensor.replace(":", "/output_")
