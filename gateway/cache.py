"""Results for inputs that were seen before."""

import hashlib
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import replace

from ..core.values import Array, Tensors
from ..proto.framing import encode
from ..results.result import Result

_ENTRY_BYTES = 2000
"""What a result takes beside its outputs, or a little more."""


class Cache:
    """The results that were used longest ago make room for new ones."""

    def __init__(self, most_bytes: int) -> None:
        self.hits = 0
        self._room = most_bytes
        self._most_bytes = most_bytes
        self._entries: OrderedDict[Hashable, tuple[Result, int]] = OrderedDict()

    def get(self, key: Hashable) -> Result | None:
        if key not in self._entries:
            return None
        self.hits += 1
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def put(self, key: Hashable, result: Result) -> None:
        size = _ENTRY_BYTES + sum(map(_size, result.outputs.values()))
        if result.error is not None or size > self._most_bytes or key in self._entries:
            return
        self._entries[key] = replace(result, source="", latency_ms=0.0, hops=(), load=None), size
        self._room -= size
        while self._room < 0:
            self._room += self._entries.popitem(last=False)[1][1]


def fingerprint(content: "bytes | Tensors") -> bytes:
    """Of a picture's file, or of a model's inputs. Blocks."""
    if isinstance(content, bytes):
        return b"picture" + hashlib.sha256(content).digest()
    digest = hashlib.sha256()
    for name, array in sorted(content.items()):
        data = encode(array).data
        digest.update(repr((name, array.dtype.name, array.shape, len(data))).encode())
        digest.update(data)
    return digest.digest()


def _size(array: Array) -> int:
    texts = sum(len(text) + 60 for text in array.flat) if array.dtype == object else 0
    return array.nbytes + texts
