"""Small graphs of the commonest layers, for nodes to time."""

from collections.abc import Sequence

from onnx import NodeProto, TensorProto, helper

from ..core import dtypes
from ..core.store import digest_of_values
from ..proto import wire_pb2 as wire
from .builder import Nodes, small_model

DENSE_WIDTH = 4096

_FLOAT, _UINT8, _INT8 = TensorProto.FLOAT, TensorProto.UINT8, TensorProto.INT8
_MAPS, _KERNEL = (64, 56, 56), (64, 64, 3, 3)


def convolution_trial(batch: int = 1) -> wire.Trial:
    return _trial([helper.make_node("Conv", ["x", "w"], ["y"])], (batch, *_MAPS), _KERNEL)


def int8_convolution_trial() -> wire.Trial:
    """As it runs amid other layers in int8: 8 bits in, and 8 bits out."""
    nodes = Nodes("int8")
    step, unsigned, signed = (
        nodes.constant(*pair) for pair in ((1, _FLOAT), (0, _UINT8), (0, _INT8))
    )
    maps = nodes.add("DequantizeLinear", "x", step, unsigned)
    made = nodes.add("Conv", maps, nodes.add("DequantizeLinear", "w", step, signed))
    last = helper.make_node("QuantizeLinear", [made, step, unsigned], ["y"])
    return _trial([*nodes.all, last], (1, *_MAPS), _KERNEL, (_UINT8, _INT8))


def dense_trial(units: int, batch: int = 1) -> wire.Trial:
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    return _trial([node], (batch, DENSE_WIDTH), (DENSE_WIDTH, units))


def _trial(
    nodes: Sequence[NodeProto],
    shape: tuple[int, ...],
    kernel: tuple[int, ...],
    types: tuple[int, int] = (_FLOAT, _FLOAT),
) -> wire.Trial:
    """`types` are those of the tensors and of the weights."""
    weight = TensorProto(name="w", data_type=types[1], dims=kernel)
    weight.data_location, file = TensorProto.EXTERNAL, digest_of_values(kernel)
    weight.external_data.add(key="location", value=file)
    graph = small_model(nodes, {"x": types[0]}, {"y": types[0]}, [weight], shape)
    return wire.Trial(
        graph=graph.SerializeToString(),
        inputs=[wire.Trial.Input(name="x", dtype=types[0], shape=shape)],
        settings=wire.Assignment(file_sizes={file: dtypes.byte_size(types[1], kernel)}),
    )
