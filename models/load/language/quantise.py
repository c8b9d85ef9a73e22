"""A matrix in MatMulNBits' form: codes, and a scale for each group of them.

GGUF's Q4_0 and Q8_0 are such forms but for their order. Other weights get groups twice as large: a
token takes as long as reading the weights does, and the runtime reads 8 bytes for each group. Zero
points and a small search win back nearly all of the accuracy that this costs in 4 bits.
"""

from collections.abc import Iterator, Mapping

import numpy as np
from gguf import GGMLQuantizationType

from ....core.values import Array
from ...language import TABLES, Architecture, Form
from .checkpoint import Weight

_KEPT = {GGMLQuantizationType.Q4_0: Form(4, 32), GGMLQuantizationType.Q8_0: Form(8, 32)}
_GROUPS = (64, 32)
_STEPS = (15, 16, 17)
"""To try between a group's ends. With over 15, the ends are clipped and the rest is finer."""
_VALUES_AT_ONCE = 2**16
"""Few enough to stay in the processor's cache."""


def forms_for(
    shape: Architecture, precision: str, weights: Mapping[str, Weight]
) -> dict[str, Form]:
    """Of each weight.

    In 4 bits, the embedding and the head would lose too much quality. So would the projections of
    keys and values that several heads share, which are small.
    """
    shared = ("k_proj.weight", "v_proj.weight") if shape.kv_heads < shape.heads else ()

    def form(name: str, size: tuple[int, ...]) -> Form:
        group = next((group for group in _GROUPS if size[-1] % group == 0), None)
        if precision == "float32" or len(size) != 2 or group is None:
            return Form()
        if name in weights and weights[name].kind in _KEPT:
            return _KEPT[weights[name].kind]
        is_small = precision == "int4" and not name.endswith((*TABLES, *shared))
        return Form(4, group, has_zero_points=True) if is_small else Form(8, group)

    return {name: form(name, size) for name, size in shape.shapes().items()}


def is_converted(weight: Weight, form: Form) -> bool:
    """Whether it goes from one quantised form to another."""
    return weight.kind.name not in ("F32", "F16", "BF16") and _KEPT.get(weight.kind) != form


def empty_arrays(shape: tuple[int, ...], form: Form) -> list[Array]:
    """The floats; or the codes by row and group, the scales, and perhaps the zero points."""
    if not form.group:
        return [np.empty(shape, np.float32)]
    rows, groups = shape[0], shape[1] // form.group
    return [
        np.empty((rows, groups, form.group * form.bits // 8), np.uint8),
        np.empty((rows, groups), np.float32),
        *[np.empty((rows, (groups + 1) // 2), np.uint8)] * form.has_zero_points,
    ]


def in_form(weight: Weight, form: Form) -> list[Array]:
    arrays = empty_arrays(weight.shape, form)
    for rows in _batches(weight):
        for array, made in zip(arrays, _convert(weight, rows, form), strict=True):
            array.reshape(weight.rows, -1)[rows.start : rows.stop] = made.reshape(len(rows), -1)
    return arrays


def _batches(weight: Weight) -> Iterator[range]:
    step = max(_VALUES_AT_ONCE // weight.shape[-1], 1)
    return (range(row, min(row + step, weight.rows)) for row in range(0, weight.rows, step))


def _convert(weight: Weight, rows: range, form: Form) -> tuple[Array, ...]:
    if not form.group:
        return (weight.floats(rows),)
    by_group = len(rows), weight.shape[1] // form.group, -1
    if _KEPT.get(weight.kind) == form:
        # A GGUF block is a float16, and then signed bytes, or a low and a high half of 16 codes.
        blocks = weight.raw(rows).reshape(by_group)
        scales, data = weight.finite(blocks[..., :2].view("<f2")), blocks[..., 2:]
        is_bytes = form.bits == 8
        return data ^ 128 if is_bytes else _pairs(
            np.concatenate([data & 15, data >> 4], -1)
        ), scales
    groups = weight.floats(rows).reshape(by_group)
    return _round_to_8_bits(groups) if form.bits == 8 else _round_to_4_bits(groups)


def _round_to_8_bits(groups: Array) -> tuple[Array, Array]:
    scales = np.abs(groups).max(-1, keepdims=True) / 127
    return (np.rint(groups / np.where(scales == 0, 1, scales)) + 128).astype(np.uint8), scales


def _round_to_4_bits(groups: Array) -> tuple[Array, Array, Array]:
    low, high = groups.min(-1, keepdims=True, initial=0), groups.max(-1, keepdims=True, initial=0)
    span = np.where(high > low, high - low, 1)

    def rounded(steps: int) -> tuple[Array, Array, Array, Array]:
        """With the scales that suit those codes best, and how much of the values they explain."""
        zeros = np.clip(np.rint(7.5 - (high + low) / 2 * steps / span), 0, 15)
        levels = np.clip(np.rint(groups * (steps / span)), -zeros, 15 - zeros)
        overlap = np.vecdot(levels, groups)
        scales = overlap / np.maximum(np.vecdot(levels, levels), 1)
        return levels + zeros, scales, zeros[..., 0], overlap * scales

    codes, scales, zeros, fits = map(np.stack, zip(*map(rounded, _STEPS), strict=True))
    best = fits.argmax(0), *np.indices(fits.shape[1:], sparse=True)
    return _pairs(codes[best].astype(np.uint8)), scales[best], _pairs(zeros[best].astype(np.uint8))


def _pairs(codes: Array) -> Array:
    """Two to a byte, the first in the low half."""
    codes = np.concatenate([codes, codes[..., : codes.shape[-1] % 2]], -1)
    packed: Array = codes[..., 0::2] | codes[..., 1::2] << 4
    return packed
