"""ONNX's element types as NumPy's, and arrays in ONNX's raw byte layout."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from .values import Array

STRING = 8

_NUMPY_NAMES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    STRING: "object",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    14: "complex64",
    15: "complex128",
}

# Types that NumPy lacks, with their bits. ml_dtypes has them, and loads only when one is met.
_NARROW = {
    16: ("bfloat16", 16),
    17: ("float8_e4m3fn", 8),
    18: ("float8_e4m3fnuz", 8),
    19: ("float8_e5m2", 8),
    20: ("float8_e5m2fnuz", 8),
    21: ("uint4", 4),
    22: ("int4", 4),
    23: ("float4_e2m1fn", 4),
    24: ("float8_e8m0fnu", 8),
    25: ("uint2", 2),
    26: ("int2", 2),
    27: ("float6_e2m3fn", 6),
    28: ("float6_e3m2fn", 6),
}

_CODES = {name: code for code, name in _NUMPY_NAMES.items()} | {
    name: code for code, (name, _) in _NARROW.items()
}


@cache
def numpy_type(code: int) -> np.dtype[Any]:
    if code in _NUMPY_NAMES:
        return np.dtype(_NUMPY_NAMES[code])
    if code not in _NARROW:
        raise ValueError(f"{code} is not an ONNX element type")
    import ml_dtypes

    narrow: np.dtype[Any] = np.dtype(getattr(ml_dtypes, _NARROW[code][0]))
    return narrow


@cache
def onnx_type(dtype: np.dtype[Any]) -> int:
    if dtype.kind in "UST":
        return STRING
    if dtype.name not in _CODES:
        raise ValueError(f"ONNX has no element type for {dtype}")
    return _CODES[dtype.name]


def is_narrow(code: int) -> bool:
    return code in _NARROW


def byte_size(code: int, shape: Sequence[int]) -> int:
    return (math.prod(shape) * _bits(code) + 7) // 8


def to_raw(array: Array) -> memoryview:
    """Little-endian and in C order; types under 8 bits are packed, low bits first."""
    if array.dtype.byteorder == ">":
        array = array.astype(array.dtype.newbyteorder("<"))
    raw = array.ravel().view(np.uint8)
    bits = _bits(onnx_type(array.dtype))
    if bits < 8:
        unpacked = np.unpackbits(raw[:, None], axis=1, count=bits, bitorder="little")
        raw = np.packbits(unpacked, bitorder="little")
    return raw.data


def from_raw(code: int, shape: Sequence[int], raw: bytes | memoryview) -> Array:
    """The reverse of `to_raw`. Whole-byte types share `raw`'s memory."""
    if len(raw) != byte_size(code, shape):
        raise ValueError(f"{len(raw)} bytes are no {numpy_type(code)} tensor of {list(shape)}")
    if (bits := _bits(code)) < 8:
        data = np.frombuffer(raw, np.uint8)
        unpacked = np.unpackbits(data, count=math.prod(shape) * bits, bitorder="little")
        raw = np.packbits(unpacked.reshape(-1, bits), axis=1, bitorder="little").data
    return np.ndarray(shape, numpy_type(code), raw)


@cache
def _bits(code: int) -> int:
    return _NARROW[code][1] if code in _NARROW else numpy_type(code).itemsize * 8
