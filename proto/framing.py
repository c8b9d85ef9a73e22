"""Messages and tensors as the bytes of a data stream.

A tensor is a head and then its bytes, in as many messages as they need. The `data` field is
written and read here and not by protobuf, which would copy it twice more at each end. The
result is an ordinary encoded `Message` all the same.
"""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from .. import dtypes
from ..errors import ClusterError
from ..values import MOST_FRAME_BYTES, Array
from . import wire_pb2 as wire

PIECE_BYTES = 256 * 1024
"""Small enough that a slow link shows progress, and large enough to cost little."""

_DATA_TAG = b"\x0a"
_DATA_FIELD = re.compile(_DATA_TAG + rb"([\x80-\xff]{0,3}[\x00-\x7f])")
_MOST_DIMENSIONS = 64


class ProtocolError(ClusterError):
    """A peer sent something that no Layerline sends."""


class Tensor(NamedTuple):
    head: wire.TensorHead
    array: Array


class Encoded(NamedTuple):
    dtype: int
    shape: tuple[int, ...]
    data: memoryview


def encode(array: Array) -> Encoded:
    code = dtypes.onnx_type(array.dtype)
    if code != dtypes.STRING:
        return Encoded(code, array.shape, dtypes.to_raw(array))
    items = array.ravel()  # Not `flat`, which stops at 32 dimensions.
    texts = [item if isinstance(item, bytes) else str(item).encode() for item in items]
    data = b"".join(len(text).to_bytes(4, "little") + text for text in texts)
    return Encoded(code, array.shape, memoryview(data))


def decode(tensor: Encoded) -> Array:
    if tensor.dtype == dtypes.STRING:
        return _decode_strings(tensor.data, tensor.shape)
    return dtypes.from_raw(*tensor)


def tensor_messages(head: wire.TensorHead, tensor: Encoded) -> Iterator[bytes]:
    """`head` is completed from the tensor."""
    first = wire.Message(head=head)
    first.head.dtype, first.head.size = tensor.dtype, len(tensor.data)
    first.head.shape[:] = tensor.shape
    rest = first.SerializeToString()
    for start in range(0, max(len(tensor.data), 1), PIECE_BYTES):
        piece = tensor.data[start : start + PIECE_BYTES]
        yield b"".join((_DATA_TAG, _varint(len(piece)), piece, rest))
        rest = b""


class Decoder:
    """Reads one stream."""

    def __init__(self) -> None:
        self.bytes_read = 0
        self._head: wire.TensorHead | None = None
        self._buffer = memoryview(b"")
        self._filled = 0

    def feed(self, payload: bytes) -> Tensor | wire.Message | None:
        """Returns nothing while a tensor is incomplete. Raises only ProtocolError."""
        self.bytes_read += len(payload)
        try:
            message, data = _parse(payload)
            if message.HasField("head"):
                self._begin(message.head)
            elif not data:
                return message
            return self._extend(data)
        except (DecodeError, ValueError, OverflowError) as error:
            raise ProtocolError(f"a message cannot be read: {error}") from None

    def _begin(self, head: wire.TensorHead) -> None:
        if self._head is not None:
            raise ValueError("a tensor starts inside another")
        if len(head.shape) > _MOST_DIMENSIONS:
            raise ValueError(f"a tensor has {len(head.shape)} dimensions")
        if head.size > MOST_FRAME_BYTES:
            raise ValueError(f"a tensor of {head.size} bytes is over the limit")
        if head.dtype != dtypes.STRING and head.size != dtypes.byte_size(head.dtype, head.shape):
            raise ValueError("a tensor's size does not fit its shape")
        try:
            self._buffer = np.empty(head.size, np.uint8).data
        except MemoryError:
            raise ValueError(f"there is no memory for a tensor of {head.size} bytes") from None
        self._head, self._filled = head, 0

    def _extend(self, data: memoryview) -> Tensor | None:
        head, buffer, end = self._head, self._buffer, self._filled + len(data)
        if head is None or end > head.size:
            raise ValueError("there are bytes that belong to no tensor")
        buffer[self._filled : end] = data
        self._filled = end
        if end < head.size:
            return None
        self._head, self._buffer = None, memoryview(b"")
        return Tensor(head, decode(Encoded(head.dtype, tuple(head.shape), buffer)))


def _parse(payload: bytes) -> tuple[wire.Message, memoryview]:
    """Data that comes first and only once, as we write it, is not copied."""
    if field := _DATA_FIELD.match(payload):
        start = field.end()
        end = start + sum((byte & 0x7F) << 7 * place for place, byte in enumerate(field[1]))
        rest = wire.Message.FromString(payload[end:])
        if not rest.data and end + rest.ByteSize() == len(payload):
            return rest, memoryview(payload)[start:end]
    message = wire.Message.FromString(payload)
    return message, memoryview(message.data)


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def _decode_strings(data: memoryview, shape: tuple[int, ...]) -> Array:
    texts, position = [], 0
    while position < len(data):
        start = position + 4
        position = start + int.from_bytes(data[position:start], "little")
        texts.append(str(data[start:position], "utf-8"))
    if position != len(data) or len(texts) != math.prod(shape):
        raise ValueError("a tensor's strings do not fit its shape")
    return np.array(texts, object).reshape(shape)
