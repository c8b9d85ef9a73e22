"""Writing small ONNX graphs by hand."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

from ..core import dtypes
from ..core.store import Store
from ..core.values import Array
from .normal_form import IR_VERSION
from .weights import stored_tensor

OPSET = 17


def small_model(
    nodes: Sequence[NodeProto],
    inputs: Mapping[str, int],
    outputs: Mapping[str, int],
    weights: Sequence[TensorProto] = (),
    shape: Sequence[int | None] | None = None,
) -> ModelProto:
    """`inputs` and `outputs` have each tensor's element type. `shape` is that of the inputs."""
    taken = [helper.make_tensor_value_info(name, kind, shape) for name, kind in inputs.items()]
    given = [helper.make_tensor_value_info(name, kind, None) for name, kind in outputs.items()]
    graph = helper.make_graph(nodes, "model", taken, given, weights)
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


class Builder:
    """Large weights go straight to the store, so a model is never in memory as a whole."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._nodes: list[NodeProto] = []
        self._weights: list[TensorProto] = []

    def weight(self, name: str, array: Array) -> str:
        self._weights.append(stored_tensor(name, array, self._store))
        return name

    def add(
        self,
        op: str,
        name: str,
        *inputs: "str | Array",
        also: Sequence[str] = (),
        **attributes: Any,
    ) -> str:
        """Add a node, whose arrays become weights. Returns its first output; `also` names more."""
        names = [
            item if isinstance(item, str) else self.weight(f"{name}:weight{position}", item)
            for position, item in enumerate(inputs)
        ]
        self._nodes.append(helper.make_node(op, names, [f"{name}:0", *also], name, **attributes))
        return f"{name}:0"

    def extend(self, nodes: Sequence[NodeProto]) -> None:
        self._nodes.extend(nodes)

    def model(
        self,
        inputs: Sequence[ValueInfoProto],
        outputs: Sequence[ValueInfoProto],
        opsets: Mapping[str, int],
    ) -> ModelProto:
        graph = helper.make_graph(self._nodes, "model", inputs, outputs, self._weights)
        imports = [helper.make_opsetid(*opset) for opset in opsets.items()]
        return helper.make_model(graph, opset_imports=imports, ir_version=IR_VERSION)

    def finish(
        self,
        input: str,
        shape: Sequence[int | None],
        output: str,
        types: tuple[int, int] = (TensorProto.FLOAT, TensorProto.FLOAT),
    ) -> ModelProto:
        """The last node's output is the model's, under the name `output`."""
        self._nodes[-1].output[0] = output
        return small_model(self._nodes, {input: types[0]}, {output: types[1]}, self._weights, shape)


class Nodes:
    """Those of one graph or branch. A branch may read the tensors of the graphs around it."""

    def __init__(self, scope: str) -> None:
        self.all: list[NodeProto] = []
        self._scope = scope

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        output = f"{self._scope} {len(self.all)}"
        self.all.append(helper.make_node(op, inputs, [output], **attributes))
        return output

    def constant(self, value: float | Sequence[float], element_type: int) -> str:
        array = np.array(value, dtypes.numpy_type(element_type))
        return self.add("Constant", value=numpy_helper.from_array(array))

    def cast(self, tensor: str, source: int, target: int) -> str:
        return tensor if source == target else self.add("Cast", tensor, to=target)

    def branch(self, name: str) -> "Nodes":
        return Nodes(f"{self._scope} {name}")

    def giving(self, *outputs: tuple[str, int]) -> GraphProto:
        values = [helper.make_tensor_value_info(name, kind, None) for name, kind in outputs]
        return helper.make_graph(self.all, self._scope, [], values)

    def choose(self, condition: str, then: GraphProto, otherwise: GraphProto, *outputs: str) -> str:
        """Returns the first output. A single one needs no name."""
        first = self.add("If", condition, then_branch=then, else_branch=otherwise)
        self.all[-1].output[:] = outputs or [first]
        return self.all[-1].output[0]
