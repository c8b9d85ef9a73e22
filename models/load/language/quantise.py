"""A matrix in MatMulNBits' form: each block of 32 values in a row has codes and one scale.

A value is (code - 2 ** (bits - 1)) * scale. GGUF's Q4_0 and Q8_0 are the same but for their order.
"""

from collections.abc import Iterator, Mapping

import numpy as np
from gguf import GGMLQuantizationType

from ....core.values import Array
from ...language import FLOAT_BITS, GROUP, TABLES, Architecture
from .checkpoint import Weight

_KEPT = {GGMLQuantizationType.Q4_0: 4, GGMLQuantizationType.Q8_0: 8}
_VALUES_AT_ONCE = 2**18
"""Few enough to stay in the processor's cache."""


def bits_for(shape: Architecture, precision: str, weights: Mapping[str, Weight]) -> dict[str, int]:
    """Of each weight. The embedding and the head would lose too much quality in 4 bits."""

    def bits(name: str, size: tuple[int, ...]) -> int:
        if precision == "float32" or len(size) != 2 or size[1] % GROUP:
            return FLOAT_BITS
        kept = _KEPT.get(weights[name].kind) if name in weights else None
        return kept or (4 if precision == "int4" and name not in TABLES else 8)

    return {name: bits(name, size) for name, size in shape.shapes().items()}


def is_converted(weight: Weight, bits: int) -> bool:
    """Whether it goes from one quantised form to another."""
    return weight.kind.name not in ("F32", "F16", "BF16") and _KEPT.get(weight.kind) != bits


def as_floats(weight: Weight) -> Array:
    values = np.empty((weight.rows, weight.shape[-1]), np.float32)
    for rows in _batches(weight):
        values[rows.start : rows.stop] = weight.floats(rows)
    return values.reshape(weight.shape)


def as_blocks(weight: Weight, bits: int) -> tuple[Array, Array]:
    """The codes, by row and block, two to a byte if they have 4 bits; and the scales."""
    blocks = weight.shape[1] // GROUP
    packed = np.empty((weight.rows, blocks, GROUP * bits // 8), np.uint8)
    scales = np.empty((weight.rows, blocks), np.float32)
    for rows in _batches(weight):
        if _KEPT.get(weight.kind) == bits:
            codes, scale = _unpack(weight.raw(rows).reshape(len(rows), blocks, -1), bits)
        else:
            codes, scale = _round(weight.floats(rows).reshape(len(rows), blocks, GROUP), bits)
        at = slice(rows.start, rows.stop)
        packed[at] = codes if bits == 8 else codes[..., 0::2] | codes[..., 1::2] << 4
        scales[at] = scale[..., 0]
    return packed, weight.finite(scales)


def _batches(weight: Weight) -> Iterator[range]:
    step = max(_VALUES_AT_ONCE // weight.shape[-1], 1)
    return (range(row, min(row + step, weight.rows)) for row in range(0, weight.rows, step))


def _unpack(blocks: Array, bits: int) -> tuple[Array, Array]:
    """A GGUF block is a float16, and then signed bytes, or a low and a high half of 16 codes."""
    scales, data = blocks[..., :2].view("<f2"), blocks[..., 2:]
    return (data ^ 128 if bits == 8 else np.concatenate([data & 15, data >> 4], -1)), scales


def _round(blocks: Array, bits: int) -> tuple[Array, Array]:
    """There is one more negative step than positive ones, so it goes to the largest value."""
    zero = 2 ** (bits - 1)
    scales = np.take_along_axis(blocks, np.abs(blocks).argmax(-1, keepdims=True), -1) / -zero
    steps = np.rint(blocks / np.where(scales == 0, 1, scales))
    return (np.clip(steps, -zero, zero - 1) + zero).astype(np.uint8), scales
