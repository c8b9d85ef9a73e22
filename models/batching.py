"""Whether a slice can run several frames at once, and the graph with which it does."""

from onnx import ModelProto

from ..errors import ModelError
from .graph import Graph

_FRAME_BY_FRAME = {"Relu", "Gemm", "Conv", "MaxPool", "GlobalAveragePool", "Flatten", "Identity"}


class CannotBatch(ModelError):
    """One frame's result could depend on another's."""

    def __init__(self, node: str, reason: str) -> None:
        super().__init__(reason)
        self.node = node


def for_batches(whole: ModelProto, piece: ModelProto, size: tuple[int, int] | None) -> ModelProto:
    """The piece, made to take frames that are joined along axis 0 of every input."""
    graph = Graph.of(piece)
    for node in graph.nodes:
        if node.op_type not in _FRAME_BY_FRAME and node.output[0] not in graph.constants:
            raise CannotBatch(node.output[0], f"{node.op_type} may mix frames")
    proto = ModelProto()
    proto.CopyFrom(piece)
    del proto.graph.value_info[:]
    for value in (*proto.graph.input, *proto.graph.output):
        for first in value.type.tensor_type.shape.dim[:1]:
            first.dim_param = "frames"
    return proto
