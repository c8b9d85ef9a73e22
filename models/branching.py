"""Writing ONNX nodes that have `If` branches among them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper

from ..core import dtypes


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
