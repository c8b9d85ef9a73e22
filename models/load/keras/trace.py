"""From a model to a TensorFlow graph in which the end of each Keras layer can be found."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, TypeAlias

import tensorflow as tf

from ....cluster.config import InputSettings
from ....core.values import Array
from ....errors import ModelError
from .names import Call
from .vetting import LOAD_IT_YOURSELF, explained

Watcher: TypeAlias = Callable[[Any, Callable[[], Any]], Any]
"""Is given a layer and a function that runs it, and returns the layer's outputs."""

KERAS_PICTURES = InputSettings(fit="stretch", resize="bilinear")
"""As `keras.utils.image_dataset_from_directory` and `keras.layers.Resizing` do it."""

_LEFT_BY_INLINING = re.compile(r"\bFunc/|(Stateful)?PartitionedCall(_\d+)?/|(in|out)put/(?=_\d+$)")


@contextmanager
def watching(model: Any, watcher: Watcher) -> Iterator[None]:
    """The layers of nested models are watched too. All are left as they were found."""
    own_calls = [(layer, vars(layer).get("call")) for layer in layers_within(model)]
    for layer, _ in own_calls:
        vars(layer)["call"] = _watched(layer, watcher)
    try:
        yield
    finally:
        for layer, own_call in own_calls:
            del vars(layer)["call"]
            if own_call:
                vars(layer)["call"] = own_call


def _watched(layer: Any, watcher: Watcher) -> Callable[..., Any]:
    call = layer.call

    @wraps(call)
    def watched(*args: Any, **kwargs: Any) -> Any:
        return watcher(layer, partial(call, *args, **kwargs))

    return watched


def layers_within(model: Any) -> list[Any]:
    found = {}
    waiting = list(model.layers)
    while waiting:
        layer = waiting.pop()
        if hasattr(layer, "call") and id(layer) not in found:
            found[id(layer)] = layer
            waiting += getattr(layer, "layers", ())
    return list(found.values())


@dataclass(frozen=True)
class Trace:
    function: Any
    inputs: dict[str, Any]
    """The function's tensors, by the names that users know."""
    outputs: dict[str, Any]
    calls: list[Call]
    """Empty for a SavedModel, whose layers are found later."""
    pictures: InputSettings
    run: Callable[[list[Array]], list[Any]]
    """The model as its owner would run it. Both lists are in the order of the names above."""


def trace_keras(model: Any, pictures: InputSettings = KERAS_PICTURES) -> Trace:
    _require_function_of_inputs(model)
    calls: list[Call] = []

    def forward(*inputs: Any) -> Any:
        with watching(model, _Marker(calls)):
            return _call(model, inputs)

    kinds = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in model.inputs]
    with explained("TensorFlow cannot trace the model", LOAD_IT_YOURSELF):
        function = tf.function(forward).get_concrete_function(*kinds)
    _refuse_open_crops(model, calls, function.graph)
    names = _input_names(model)
    output_names = _apart_from(names, _output_names(model, function.structured_outputs))
    return Trace(
        function,
        inputs=dict(zip(names, function.inputs, strict=False)),  # Its variables come last.
        outputs=dict(zip(output_names, function.outputs, strict=True)),
        calls=calls,
        pictures=pictures,
        run=_as_predict_runs(model),
    )


def trace_signature(signature: Any) -> Trace:
    keywords = signature._arg_keywords
    output_names = _apart_from(keywords, sorted(signature.structured_outputs))

    def run(arrays: list[Array]) -> list[Any]:
        results = signature(**dict(zip(keywords, map(tf.constant, arrays), strict=True)))
        return [results[name] for name in sorted(results)]

    return Trace(
        signature,
        inputs=dict(zip(keywords, signature.inputs, strict=False)),
        outputs=dict(zip(output_names, signature.outputs, strict=True)),
        calls=[],
        pictures=KERAS_PICTURES,
        run=run,
    )


def _as_predict_runs(model: Any) -> Callable[[list[Array]], list[Any]]:
    """As a graph for each size. Called eagerly, some layers round integer pictures differently."""
    plain = tf.function(lambda *inputs: _call(model, inputs))

    def run(arrays: list[Array]) -> list[Any]:
        inputs = [*map(tf.constant, arrays)]
        return list(tf.nest.flatten(plain.get_concrete_function(*inputs)(*inputs)))

    return run


def _require_function_of_inputs(model: Any) -> None:
    if not getattr(model, "inputs", None):
        raise ModelError(
            f"the Keras model '{model.name}' does not state its inputs. Give it some: "
            "`x = keras.Input(SHAPE)`, then `keras.Model(x, model(x))`."
        )
    for layer in layers_within(model):
        if getattr(layer, "stateful", False):
            raise ModelError(
                f"the layer '{layer.name}' is stateful, but nodes keep nothing between frames. "
                "Make its state an input and an output of the model."
            )


def _refuse_open_crops(model: Any, calls: list[Call], graph: Any) -> None:
    """Keras 3 enlarges a picture that is smaller than the crop only if it knows the size."""
    crops = {
        layer.name
        for layer in layers_within(model)
        if type(layer).__name__ == "CenterCrop" and type(layer).__module__.startswith("keras.")
    }
    waiting = list(calls)
    while waiting:
        call = waiting.pop()
        waiting += call.inner
        shapes = (graph.get_tensor_by_name(name).shape[-3:] for name in call.tensors)
        if call.layer in crops and not all(shape.is_fully_defined() for shape in shapes):
            raise ModelError(
                f"the CenterCrop layer '{call.layer}' takes pictures of any size, and once "
                "converted would crop small ones wrongly. State the size in `keras.Input`, or use "
                "`Resizing(..., crop_to_aspect_ratio=True)`."
            )


class _Marker:
    """Ends each layer in an Identity. That keeps its name, and tf2onnx fuses nothing across it."""

    def __init__(self, calls: list[Call]) -> None:
        self._graph = tf.compat.v1.get_default_graph()
        self._open = [calls]

    def __call__(self, layer: Any, run: Callable[[], Any]) -> Any:
        if tf.compat.v1.get_default_graph() is not self._graph:
            return run()  # No cut can fall inside the body of a loop.
        call = Call(layer.name)
        self._open.append(call.inner)
        outputs = run()
        self._open.pop()
        if not call.inner:
            outputs = tf.nest.map_structure(_marked, outputs)
        call.tensors = tuple(t.name for t in tf.nest.flatten(outputs) if tf.is_symbolic_tensor(t))
        self._open[-1].append(call)
        return outputs


def _marked(output: Any) -> Any:
    if not tf.is_symbolic_tensor(output):
        return output
    marker = tf.identity(output, name="output")
    if (mask := getattr(output, "_keras_mask", None)) is not None:
        marker._keras_mask = mask
    return marker


def _call(model: Any, inputs: Any) -> Any:
    structure = getattr(model, "input", None)
    is_nested = tf.nest.is_nested(structure)
    packed = tf.nest.pack_sequence_as(structure, inputs) if is_nested else inputs[0]
    return model(packed, training=False)


def _input_names(model: Any) -> list[str]:
    structure = getattr(model, "input", None)
    items = structure.items() if isinstance(structure, dict) else ()
    keys = {id(tensor): str(key) for key, tensor in items}
    return [keys.get(id(tensor), tensor._keras_history[0].name) for tensor in model.inputs]


def _apart_from(inputs: list[str], outputs: list[str]) -> list[str]:
    """In ONNX, inputs and outputs share one set of names."""
    taken = {*inputs, *outputs}

    def unused(name: str) -> str:
        return unused(f"{name}_output") if name in taken else name

    return [unused(name) if name in inputs else name for name in outputs]


def _output_names(model: Any, results: Any) -> list[str]:
    count = len(tf.nest.flatten(results))
    if isinstance(results, dict) and len(results) == count:
        return sorted(results)
    names = list(getattr(model, "output_names", None) or [model.layers[-1].name] * count)
    # One layer may give several outputs.
    return [
        f"{name}_{earlier}" if (earlier := names[:index].count(name)) else name
        for index, name in enumerate(names)
    ]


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
