"""From a traced model to an ONNX file, with a sample of TensorFlow's answers to check it by."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
from onnx import ModelProto
from tf2onnx import optimizer, tf_loader, tfonnx

from ... import dtypes
from ...errors import ModelError
from ...store import Store
from ...values import Array
from ..builder import OPSET
from ..layers import Names
from ..tidy import IR_VERSION
from .cleaning import clean
from .freezing import freeze
from .job import ONNX_FILE, SAMPLE_FILE
from .refusals import explained
from .tracing import Trace

# tf2onnx's other passes move work between layers. Its transposes around each convolution stay
# too: every cut then falls on Keras' own tensor, and ONNX Runtime cancels them within a slice.
_PASSES = {"fold_constants": optimizer.ConstFoldOptimizer, "reshape": optimizer.ReshapeOptimizer}
_REMEDY = "Build that part from other layers, or move it out of the model."


def convert(trace: Trace, scratch: Path, progress: Callable[[str], None]) -> None:
    progress("converting it to ONNX")
    with explained("tf2onnx cannot convert the model", _REMEDY):
        graph, withheld = freeze(trace.function)
        renamed = {
            tensor.name: name for name, tensor in (*trace.inputs.items(), *trace.outputs.items())
        }
        model = _to_onnx(graph, trace, list(withheld), renamed)
    _refuse_unconverted(model)
    model.ir_version = IR_VERSION

    def in_onnx(names: Names) -> Names:
        return {name: tuple(renamed.get(t, t) for t in tensors) for name, tensors in names.items()}

    traits = trace.traits
    traits = replace(traits, names=in_onnx(traits.names), layers=in_onnx(traits.layers))
    clean(model, withheld, traits, Store(scratch))
    (scratch / ONNX_FILE).write_bytes(model.SerializeToString())

    progress("running it in TensorFlow, to compare")
    inputs = [_made_up(tensor) for tensor in trace.inputs.values()]
    with explained(
        "TensorFlow cannot run the model", "Save it with the size of each input stated."
    ):
        outputs = [np.asarray(output) for output in trace.run(inputs)]
    arrays = [array.astype(str) if array.dtype == object else array for array in inputs + outputs]
    np.savez(scratch / SAMPLE_FILE, *arrays)


def _to_onnx(graph: Any, trace: Trace, withheld: list[str], renamed: dict[str, str]) -> ModelProto:
    inputs = [tensor.name for tensor in trace.inputs.values()] + withheld
    outputs = [tensor.name for tensor in trace.outputs.values()]
    markers = [tensor for tensors in trace.traits.layers.values() for tensor in tensors]
    with tf.Graph().as_default() as imported:
        graph = tf_loader.tf_optimize(inputs, outputs + _present(markers, graph), graph)
        tf.import_graph_def(graph, name="")
        converted = tfonnx.process_tf_graph(
            imported,
            opset=OPSET,
            input_names=inputs,
            output_names=outputs,
            tensors_to_rename=renamed,
            custom_op_handlers={"Erfc": (_erfc, [])},
        )
    converted = optimizer.optimize_graph(converted, catch_errors=False, optimizers=_PASSES)
    model: ModelProto = converted.make_model("")
    return model


def _present(tensors: Iterable[str], graph: Any) -> list[str]:
    nodes = {node.name for node in graph.node}
    return [tensor for tensor in tensors if tensor.partition(":")[0] in nodes]


def _erfc(graph: Any, node: Any, *_: Any) -> None:
    """TensorFlow writes GELU with erfc, which ONNX lacks."""
    erf = graph.make_node("Erf", node.input, op_name_scope=node.name)
    dtype = dtypes.numpy_type(graph.get_dtype(node.input[0]))
    one = graph.make_const(f"{node.name}/one", np.ones((), dtype))
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


def _refuse_unconverted(model: ModelProto) -> None:
    """tf2onnx leaves an operator that it does not know in the graph, as it is."""
    for node in model.graph.node:
        if not onnx.defs.has(node.op_type, node.domain):
            raise ModelError(
                f"the model uses TensorFlow's {node.op_type} (in '{node.name}'), "
                f"which tf2onnx cannot convert. {_REMEDY}"
            )


def _made_up(tensor: Any) -> Array:
    """Values from 0 to 1 suit most models: as pixels, token ids or masks."""
    shape = list(tensor.shape)
    open_size = 224 if len(shape) == 4 else 16
    sizes = [size or (open_size if axis else 2) for axis, size in enumerate(shape)]
    values = np.asarray(np.random.default_rng(0).random(sizes))
    if tensor.dtype == tf.string:
        return values.astype(str)
    return (values if tensor.dtype.is_floating else values.round()).astype(tensor.dtype.name)
