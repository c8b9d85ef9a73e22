"""From a traced function to a graph that tf2onnx can read, and that is small whatever the model.

tf2onnx copies a graph many times over: with its weights inside, VGG16 takes more than 24 GB. So
large weights stand in the graph as inputs, and are put back once it is ONNX.
"""

from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import convert_to_constants
from tf2onnx import tf_loader

from ...core.values import Array

LARGE_BYTES = 1024 * 1024

_LOOPS = ("While", "StatelessWhile")
_PASSING_ON = ("Identity", "ReadVariableOp", "Cast")


def freeze(function: Any) -> tuple[Any, dict[str, Array]]:
    """A GraphDef with no variables and no calls, and the value of each input that it has gained."""
    # These are the two halves of convert_variables_to_constants_v2, which cannot leave any out.
    variables = convert_to_constants._FunctionConverterDataInEager(
        function, lower_control_flow=False, aggressive_inlining=True
    )
    withheld = {}
    needed = _read_by_loops(variables.graph_def)
    for name, value in variables.tensor_data.items():
        if value.numpy.nbytes >= LARGE_BYTES and name not in needed:
            withheld[name] = value.numpy
            variables.tensor_data[name] = value._replace(numpy=np.zeros((), value.numpy.dtype))
    graph, _ = convert_to_constants._replace_variables_by_constants(variables)
    for node in graph.node:
        if node.name in withheld:
            node.op = "Placeholder"
            del node.attr["value"]
            node.attr["shape"].shape.CopyFrom(tf.TensorShape(withheld[node.name].shape).as_proto())
    _allow_inlining(graph)
    return tf_loader.fix_freezing_errors_part2(graph), {f"{n}:0": v for n, v in withheld.items()}


def _read_by_loops(graph: Any) -> set[str]:
    """tf2onnx must have these values, to turn a loop into an LSTM or a GRU."""
    nodes = {node.name: node for node in graph.node}
    found: set[str] = set()
    waiting = [name for node in graph.node if node.op in _LOOPS for name in node.input]
    while waiting:
        node = nodes.get(waiting.pop().partition(":")[0])
        if node is not None:
            found.add(node.name)
            waiting += node.input if node.op in _PASSING_ON else ()
    return found


def _allow_inlining(graph: Any) -> None:
    """Keras wraps a grouped convolution in a function for XLA, and tf2onnx cannot see into it."""
    functions = graph.library.function
    inner_nodes = [node for function in functions for node in function.node_def]
    for item in (*graph.node, *functions, *inner_nodes):
        for attribute in ("_XlaMustCompile", "_noinline"):
            if attribute in item.attr:
                del item.attr[attribute]
