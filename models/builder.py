"""Writing small ONNX graphs by hand."""

from collections.abc import Sequence
from typing import Any

from onnx import ModelProto, NodeProto, TensorProto, helper

from ..core.store import Store
from ..core.values import Array
from .tidy import IR_VERSION
from .weights import stored_tensor

OPSET = 17


class Builder:
    """Large weights go straight to the store, so a model is never in memory as a whole."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._nodes: list[NodeProto] = []
        self._weights: list[TensorProto] = []

    def add(self, op: str, name: str, *inputs: "str | Array", **attributes: Any) -> str:
        """Add a node, whose arrays become weights, and return the name of its output."""
        names = []
        for position, item in enumerate(inputs):
            if not isinstance(item, str):
                self._weights.append(stored_tensor(f"{name}:weight{position}", item, self._store))
                item = self._weights[-1].name
            names.append(item)
        self._nodes.append(helper.make_node(op, names, [f"{name}:0"], name, **attributes))
        return f"{name}:0"

    def finish(
        self,
        input: str,
        shape: Sequence[int | None],
        output: str,
        types: tuple[int, int] = (TensorProto.FLOAT, TensorProto.FLOAT),
    ) -> ModelProto:
        """The last node's output is the model's, under the name `output`."""
        self._nodes[-1].output[0] = output
        graph = helper.make_graph(
            self._nodes,
            "model",
            [helper.make_tensor_value_info(input, types[0], shape)],
            [helper.make_tensor_value_info(output, types[1], None)],
            self._weights,
        )
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
