"""From a traced model to an ONNX file, with samples of TensorFlow's answers to check it by."""

import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
from tf2onnx import optimizer, tf_loader, tfonnx

from ...core.store import Store
from ...errors import ModelError
from ..builder import OPSET
from ..layers import Names
from ..model import Traits
from ..tidy import IR_VERSION
from .cleaning import clean
from .freezing import freeze
from .job import ONNX_FILE, SAMPLE_FILES
from .names import name_calls
from .operators import handlers
from .refusals import REBUILD_IT, explained
from .sampling import samples
from .scopes import mark_scopes
from .tracing import Trace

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
