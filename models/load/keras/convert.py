"""From a traced model to an ONNX file, with samples of TensorFlow's answers to check it by.

tf2onnx copies a graph many times over: with its weights inside, VGG16 takes more than 24 GB. So
large weights stand in the graph as inputs, and are put back once it is ONNX.
"""

import logging
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
from onnx import GraphProto, ModelProto
from tensorflow.python.framework import convert_to_constants
from tf2onnx import optimizer, tf_loader, tfonnx

from ....core.store import Store
from ....core.values import Array
from ....errors import ModelError
from ...builder import OPSET
from ...graph import Graph, subgraphs
from ...layers import Names, in_steps
from ...model import Traits
from ...normal_form import IR_VERSION
from ...weights import constant_value, stored_tensor
from ..converter import ONNX_FILE, SAMPLE_FILES
from .names import name_calls
from .operators import handlers
from .samples import samples
from .trace import Trace, mark_scopes
from .vetting import REBUILD_IT, explained

LARGE_BYTES = 1024 * 1024

_LOOPS = ("While", "StatelessWhile")
_PASSING_ON = ("Identity", "ReadVariableOp", "Cast")

# tf2onnx's other passes move work between layers. Its transposes around each convolution stay
# too: every cut then falls on Keras' own tensor, and ONNX Runtime cancels them within a slice.
_PASSES = {
    "constants": optimizer.ConstFoldOptimizer,
    "loops": optimizer.LoopOptimizer,
    "reshapes": optimizer.ReshapeOptimizer,
}
_SEEDED_DRAW = re.compile(r"Stateless(Random|Truncated|Parameterized|Multinomial|Shuffle).*")

# It logs tracebacks of what we report in a line, and in the caller's process they would show.
logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)


def convert(trace: Trace, scratch: Path, progress: Callable[[str], None]) -> None:
    progress("converting it to ONNX")
    try:
        model = _as_onnx(trace, Store(scratch))
    except ModelError:
        _refuse_seeded_draws(trace)
        raise
    (scratch / ONNX_FILE).write_bytes(model.SerializeToString())
    progress("running it in TensorFlow, to compare")
    for number, sample in enumerate(samples(trace)):
        np.savez(scratch / SAMPLE_FILES.format(number), *sample)


def _as_onnx(trace: Trace, store: Store) -> onnx.ModelProto:
    inputs = [tensor.name for tensor in trace.inputs.values()]
    outputs = [tensor.name for tensor in trace.outputs.values()]
    renamed = dict(zip(inputs + outputs, [*trace.inputs, *trace.outputs], strict=True))
    with explained("tf2onnx cannot convert the model", REBUILD_IT):
        graph, withheld = _freeze(trace.function)
        layers, other_names = name_calls(trace.calls or mark_scopes(graph, inputs))
        markers = [tensor for tensors in layers.values() for tensor in tensors]
        graph = _simplified(graph, keep=[*inputs, *withheld, *outputs, *markers])
        model = _translated(graph, [*inputs, *withheld], outputs, renamed)
    _refuse_unconverted(model)

    def in_onnx(names: Names) -> Names:
        return {name: tuple(renamed.get(t, t) for t in tensors) for name, tensors in names.items()}

    _clean(model, withheld, Traits(trace.pictures, in_onnx(other_names), in_onnx(layers)), store)
    return model


def _freeze(function: Any) -> tuple[Any, dict[str, Array]]:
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


def _clean(model: ModelProto, withheld: dict[str, Array], traits: Traits, store: Store) -> None:
    """Alters `model`, and empties `withheld`."""
    _mend(model.graph)
    while withheld:  # They stay listed as inputs too, which the normal form mends.
        model.graph.initializer.append(stored_tensor(*withheld.popitem(), store))
    _fold_constants(model, store)
    graph = Graph.of(model)
    layers = _surviving(traits.layers, graph)
    replace(traits, names=_surviving(traits.names, graph), layers=layers).attach(model)
    steps = in_steps(graph, [*layers.values(), graph.outputs])
    del model.graph.node[:]
    model.graph.node.extend(graph.nodes[node] for step in steps for node in step)


def _mend(graph: GraphProto) -> None:
    """tf2onnx may leave an Identity with several inputs, which ONNX does not allow."""
    for node in graph.node:
        if node.op_type == "Identity":
            del node.input[1:]
        for body in subgraphs(node):
            _mend(body)


def _surviving(names: Names, graph: Graph) -> Names:
    """Without the tensors that no output needs. A layer that makes an output ends at that."""
    needed = graph.ancestors(graph.outputs)
    ends = {tensor for tensors in names.values() for tensor in tensors}
    as_output = {}
    for output in graph.outputs:
        tensor = output
        while tensor not in ends and (source := _copied(tensor, graph)):
            tensor = source
        as_output[tensor] = output
    alive = {
        name: tuple(as_output.get(t, t) for t in tensors if graph.producer.get(t) in needed)
        for name, tensors in names.items()
    }
    return {name: tensors for name, tensors in alive.items() if tensors}


def _copied(tensor: str, graph: Graph) -> str | None:
    node = graph.nodes[graph.producer[tensor]] if tensor in graph.producer else None
    return node.input[0] if node and node.op_type == "Identity" else None


def _fold_constants(model: ModelProto, store: Store) -> None:
    """Else each node would transpose its kernels whenever it loads them, and hold them twice."""
    graph = Graph.of(model)
    kept = [node for node in range(len(graph.nodes)) if not graph.is_constant(node)]
    read = dict.fromkeys([*(name for node in kept for name in graph.reads[node]), *graph.outputs])
    for name in read:
        if name in graph.constants and name not in graph.weights:
            value = constant_value(graph, name, store)
            model.graph.initializer.append(stored_tensor(name, value, store))
    del model.graph.node[:]
    model.graph.node.extend(graph.nodes[node] for node in kept)


def _simplified(graph: Any, keep: list[str]) -> Any:
    nodes = {node.name for node in graph.node}
    with tf.Graph().as_default():
        return tf_loader.tf_optimize([], [t for t in keep if t.partition(":")[0] in nodes], graph)


def _translated(
    graph: Any, inputs: list[str], outputs: list[str], renamed: dict[str, str]
) -> onnx.ModelProto:
    refusals: list[ModelError] = []
    with tf.Graph().as_default() as imported:
        tf.import_graph_def(graph, name="")
        translated = tfonnx.process_tf_graph(
            imported,
            opset=OPSET,
            input_names=inputs,
            output_names=outputs,
            tensors_to_rename=renamed,
            custom_op_handlers=handlers(refusals),
        )
    if refusals:
        raise refusals[0]
    translated = optimizer.optimize_graph(translated, catch_errors=False, optimizers=_PASSES)
    model: onnx.ModelProto = translated.make_model("")
    model.ir_version = IR_VERSION
    return model


def _refuse_unconverted(model: onnx.ModelProto) -> None:
    """tf2onnx leaves an operator that it does not know in the graph, as it is."""
    for node in model.graph.node:
        if not onnx.defs.has(node.op_type, node.domain):
            raise ModelError(
                f"the model uses TensorFlow's {node.op_type} (in '{node.name}'), "
                f"which tf2onnx cannot convert. {REBUILD_IT}"
            )


def _refuse_seeded_draws(trace: Trace) -> None:
    """Keras 3 advances a seed variable at each draw, and the errors about that say nothing."""
    graph = trace.function.graph.as_graph_def()
    inner_nodes = [node for function in graph.library.function for node in function.node_def]
    for node in (*graph.node, *inner_nodes):
        if _SEEDED_DRAW.fullmatch(node.op):
            raise ModelError(
                f"the model draws random numbers from a seed (in '{node.name}'), which ONNX cannot "
                "do. Call that layer without training=True, or make the noise an input."
            ) from None
