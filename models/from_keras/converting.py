"""From a traced model to an ONNX file, with a sample of TensorFlow's answers to check it by."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
from tf2onnx import optimizer, tf_loader, tfonnx

from ... import dtypes
from ...errors import ModelError
from ...store import Store
from ...values import Array
from ..builder import OPSET
from ..layers import Names
from ..model import Traits
from ..tidy import IR_VERSION
from .cleaning import clean
from .freezing import freeze
from .job import ONNX_FILE, SAMPLE_FILE
from .names import name_calls
from .refusals import explained
from .scopes import mark_scopes
from .tracing import Trace

# tf2onnx's other passes move work between layers. Its transposes around each convolution stay
# too: every cut then falls on Keras' own tensor, and ONNX Runtime cancels them within a slice.
_PASSES = {
    "constants": optimizer.ConstFoldOptimizer,
    "loops": optimizer.LoopOptimizer,
    "reshapes": optimizer.ReshapeOptimizer,
}
_REMEDY = "Build that part from other layers, or move it out of the model."

# It logs tracebacks of what we report in a line, and in the caller's process they would show.
logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)


def convert(trace: Trace, scratch: Path, progress: Callable[[str], None]) -> None:
    progress("converting it to ONNX")
    model = _as_onnx(trace, Store(scratch))
    (scratch / ONNX_FILE).write_bytes(model.SerializeToString())
    progress("running it in TensorFlow, to compare")
    np.savez(scratch / SAMPLE_FILE, *_sample(trace))


def _as_onnx(trace: Trace, store: Store) -> onnx.ModelProto:
    inputs = [tensor.name for tensor in trace.inputs.values()]
    outputs = [tensor.name for tensor in trace.outputs.values()]
    renamed = dict(zip(inputs + outputs, [*trace.inputs, *trace.outputs], strict=True))
    with explained("tf2onnx cannot convert the model", _REMEDY):
        graph, withheld = freeze(trace.function)
        layers, other_names = name_calls(trace.calls or mark_scopes(graph, inputs))
        markers = [tensor for tensors in layers.values() for tensor in tensors]
        graph = _simplified(graph, keep=[*inputs, *withheld, *outputs, *markers])
        model = _translated(graph, [*inputs, *withheld], outputs, renamed)
    _refuse_unconverted(model)

    def in_onnx(names: Names) -> Names:
        return {name: tuple(renamed.get(t, t) for t in tensors) for name, tensors in names.items()}

    clean(model, withheld, Traits(trace.pictures, in_onnx(other_names), in_onnx(layers)), store)
    return model


def _simplified(graph: Any, keep: list[str]) -> Any:
    nodes = {node.name for node in graph.node}
    with tf.Graph().as_default():
        return tf_loader.tf_optimize([], [t for t in keep if t.partition(":")[0] in nodes], graph)


def _translated(
    graph: Any, inputs: list[str], outputs: list[str], renamed: dict[str, str]
) -> onnx.ModelProto:
    with tf.Graph().as_default() as imported:
        tf.import_graph_def(graph, name="")
        translated = tfonnx.process_tf_graph(
            imported,
            opset=OPSET,
            input_names=inputs,
            output_names=outputs,
            tensors_to_rename=renamed,
            custom_op_handlers={"Erfc": (_erfc, [])},
        )
    translated = optimizer.optimize_graph(translated, catch_errors=False, optimizers=_PASSES)
    model: onnx.ModelProto = translated.make_model("")
    model.ir_version = IR_VERSION
    return model


def _erfc(graph: Any, node: Any, *_: Any) -> None:
    """TensorFlow writes GELU with erfc, which ONNX lacks."""
    erf = graph.make_node("Erf", node.input, op_name_scope=node.name)
    dtype = dtypes.numpy_type(graph.get_dtype(node.input[0]))
    one = graph.make_const(f"{node.name}/one", np.ones((), dtype))
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


def _refuse_unconverted(model: onnx.ModelProto) -> None:
    """tf2onnx leaves an operator that it does not know in the graph, as it is."""
    for node in model.graph.node:
        if not onnx.defs.has(node.op_type, node.domain):
            raise ModelError(
                f"the model uses TensorFlow's {node.op_type} (in '{node.name}'), "
                f"which tf2onnx cannot convert. {_REMEDY}"
            )


def _sample(trace: Trace) -> list[Array]:
    with explained("TensorFlow cannot run the model", "Save it with the sizes of its inputs."):
        inputs = [_made_up(tensor) for tensor in trace.inputs.values()]
        outputs = [np.asarray(output) for output in trace.run(inputs)]
    return [array.astype(str) if array.dtype == object else array for array in inputs + outputs]


def _made_up(tensor: Any) -> Array:
    """Values from 0 to 1 suit most models: as pixels, token ids or masks."""
    shape = list(tensor.shape)
    open_size = 224 if len(shape) == 4 else 16
    sizes = [size or (open_size if axis else 2) for axis, size in enumerate(shape)]
    values = np.asarray(np.random.default_rng(0).random(sizes))
    if tensor.dtype == tf.string:
        return values.astype(str)
    return (values if tensor.dtype.is_floating else values.round()).astype(tensor.dtype.name)
