"""Compressing a tensor's bytes without loss. Both directions block."""

import threading

import numpy as np
import zstandard

from ..core.values import Array

PACKED_BITS = (2, 4, 8)

_LEVEL = 1
_WORDS = {4: "<u2", 2: "<u4"}
_COPIES = {4: 0x1001, 2: 0x40100401}
"""Multiplying by it lays copies `8 + bits` apart. That gathers a word's codes in its top byte, or
spreads a byte's codes over the word's bytes, in one pass."""


class _Contexts(threading.local):
    """They are costly to make, and only one thread may use each."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=_LEVEL)
        # Codes gain from their skewed counts and hardly from repeats, so few are looked for.
        # Without entropy coding it is 3 times faster, but `q4` shrinks 9 times, not 12 to 14.
        few_repeats = zstandard.ZstdCompressionParameters.from_level(
            _LEVEL, hash_log=6, min_match=7
        )
        self.code_compressor = zstandard.ZstdCompressor(compression_params=few_repeats)
        self.decompressor = zstandard.ZstdDecompressor()


_contexts = _Contexts()


def pack(data: memoryview, bits: int) -> memoryview:
    """Only the low `bits` of each byte may be in use. Joining them first more than halves the
    compressor's time."""
    if bits < 8:
        return memoryview(_contexts.code_compressor.compress(_join(data, bits).data))
    return memoryview(_contexts.compressor.compress(data))


def unpack(packed: memoryview, bits: int, size: int) -> memoryview:
    """Raises ValueError unless it holds `size` bytes."""
    expected = (size * bits + 7) // 8
    try:
        if zstandard.frame_content_size(packed) != expected:
            raise ValueError("a compressed tensor's size does not fit its shape")
        data = memoryview(_contexts.decompressor.decompress(packed))
    except zstandard.ZstdError as error:
        raise ValueError(f"a compressed tensor is damaged: {error}") from None
    return _part(data, bits)[:size].data if bits < 8 else data


def _join(data: memoryview, bits: int) -> Array:
    codes = np.frombuffer(data, np.uint8)
    if lacking := -len(codes) % (8 // bits):
        codes = np.pad(codes, (0, lacking))
    words = codes.view(_WORDS[bits]) * _COPIES[bits]
    words >>= 8 * words.itemsize - 8
    joined: Array = words.astype(np.uint8)
    return joined


def _part(data: memoryview, bits: int) -> Array:
    words = np.multiply(np.frombuffer(data, np.uint8), _COPIES[bits], dtype=_WORDS[bits])
    words >>= 8 - bits
    words &= 0x03030303 if bits == 2 else 0x0F0F
    codes: Array = words.view(np.uint8)
    return codes
