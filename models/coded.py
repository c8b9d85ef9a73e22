"""The names, types and limits of a tensor that travels in a lossy codec."""

from dataclasses import dataclass

from onnx import TensorProto

from ..core.values import Codec

BITS: dict[Codec, int] = {"q8": 8, "q4": 4, "q2": 2}

_LARGEST_HALF = 65504.0
_LARGEST_QUANTISED = 1e30


@dataclass(frozen=True)
class Coded:
    """One tensor in a lossy codec."""

    name: str
    element_type: int
    codec: Codec
    axes: tuple[int, ...]
    """The values along these axes share a range. With none, all do."""
    rank: int = 0
    """Needed only if other axes follow those."""

    @property
    def order(self) -> list[int]:
        """The codes' axes, with those of a range last."""
        rank = max(self.rank, max(self.axes) + 1) if self.axes else 0
        return sorted(range(rank), key=lambda axis: axis in self.axes)

    @property
    def steps(self) -> int:
        return (1 << BITS[self.codec]) - 1

    @property
    def largest(self) -> float:
        """Of the values that it can carry. One that is rounded up must still fit its type."""
        if self.codec == "fp16":
            return _LARGEST_HALF
        is_half = self.element_type == TensorProto.FLOAT16
        return _LARGEST_HALF / 2 if is_half else _LARGEST_QUANTISED

    @property
    def codes(self) -> str:
        return f"{self.name} (codes)"

    @property
    def ranges(self) -> str:
        return f"{self.name} (ranges)"

    @property
    def code_type(self) -> int:
        types = {"fp16": TensorProto.FLOAT16, "q8": TensorProto.UINT8}
        return types.get(self.codec, TensorProto.INT8)

    @property
    def range_type(self) -> int:
        is_double = self.element_type == TensorProto.DOUBLE
        return TensorProto.DOUBLE if is_double else TensorProto.FLOAT

    @property
    def travelling(self) -> dict[str, int]:
        return {self.codes: self.code_type, self.ranges: self.range_type}
