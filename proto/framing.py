"""Messages and tensors as the bytes of a data stream.

A tensor is a head and then its bytes, in as many messages as they need. The `data` field is
written and read here and not by protobuf, which would copy it twice more at each end. The
result is an ordinary encoded `Message` all the same.
"""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from ..core import dtypes
from ..core.values import MAX_FRAME_BYTES, Array
from ..errors import ClusterError
from . import wire_pb2 as wire
from .packing import PACKED_BITS, pack, unpack

PIECE_BYTES = 1024 * 1024
"""Small enough that a slow link shows progress, and large enough to cost little."""

_BUNDLE_BYTES = PIECE_BYTES // 2
"""Beyond this, copying them together costs more than the messages that it saves."""

_DATA_TAG, _HEAD_TAG = 0x0A, 0x12
_LONGEST_VARINT = 4
_MAX_DIMENSIONS = 64
_MIN_TO_PACK = 64


class ProtocolError(ClusterError):
    """A peer sent something that no Layerline sends."""


class Tensor(NamedTuple):
    head: wire.TensorHead
    array: Array
    """Only its bytes, if it came packed. May be read-only."""

    @property
    def size(self) -> int:
        """In bytes, once unpacked."""
        head = self.head
        return dtypes.byte_size(head.dtype, head.shape) if head.packed_bits else head.size

    def unpacked(self) -> Array:
        """Blocks. Raises ValueError if it is damaged."""
        head = self.head
        if not head.packed_bits:
            return self.array
        data = unpack(self.array.data, head.packed_bits, self.size)
        return dtypes.from_raw(head.dtype, tuple(head.shape), data)


class Encoded(NamedTuple):
    dtype: int
    shape: tuple[int, ...]
    data: memoryview
    packed_bits: int = 0


def packed(tensor: Encoded, bits: int) -> Encoded:
    """Blocks. With 0 bits, or where packing gains nothing, it is the tensor as it was."""
    if not bits or tensor.dtype == dtypes.STRING or len(tensor.data) < _MIN_TO_PACK:
        return tensor
    data = pack(tensor.data, bits)
    return tensor._replace(data=data, packed_bits=bits) if len(data) < len(tensor.data) else tensor


def encode(array: Array) -> Encoded:
    code = dtypes.onnx_type(array.dtype)
    if code != dtypes.STRING:
        return Encoded(code, array.shape, dtypes.to_raw(array))
    items = array.ravel()  # Not `flat`, which stops at 32 dimensions.
    texts = [item if isinstance(item, bytes) else str(item).encode() for item in items]
    data = b"".join(len(text).to_bytes(4, "little") + text for text in texts)
    return Encoded(code, array.shape, memoryview(data))


def decode(tensor: Encoded) -> Array:
    if tensor.packed_bits:
        return np.frombuffer(tensor.data, np.uint8)
    if tensor.dtype == dtypes.STRING:
        return _decode_strings(tensor.data, tensor.shape)
    array = dtypes.from_raw(tensor.dtype, tensor.shape, tensor.data)
    return array if array.flags.aligned else array.copy()


def tensor_messages(head: wire.TensorHead, tensor: Encoded) -> Iterator[bytes]:
    """`head` is completed from the tensor."""
    head.dtype, head.shape[:], data, head.packed_bits = tensor
    head.size = len(data)
    rest = head.SerializeToString()
    rest = _field_start(_HEAD_TAG, len(rest)) + rest
    for start in range(0, len(data) or 1, PIECE_BYTES):
        piece = data[start : start + PIECE_BYTES]
        yield b"".join((_field_start(_DATA_TAG, len(piece)), piece, rest))
        rest = b""


def bundled(payloads: Iterable[bytes]) -> Iterator[bytes]:
    """Small ones go together: on a small board, gRPC takes longer for a message than its bytes."""
    waiting: list[bytes] = []
    size = 0
    for payload in payloads:
        if waiting and size + len(payload) > _BUNDLE_BYTES:
            yield _as_one(waiting)
            waiting, size = [], 0
        waiting.append(payload)
        size += len(payload)
    if waiting:
        yield _as_one(waiting)


def _as_one(payloads: list[bytes]) -> bytes:
    if len(payloads) == 1:
        return payloads[0]
    return wire.Message(bundle=wire.Bundle(messages=payloads)).SerializeToString()


class Decoder:
    """Reads one stream."""

    def __init__(self) -> None:
        self.bytes_read = 0
        self._head: wire.TensorHead | None = None
        self._buffer = memoryview(b"")
        self._filled = 0

    def read(self, payload: bytes) -> list[Tensor | wire.Message]:
        """All that a message of the stream completes. Raises only ProtocolError."""
        self.bytes_read += len(payload)
        item = self.feed(payload)
        if isinstance(item, wire.Message) and item.HasField("bundle"):
            return [each for each in map(self.feed, item.bundle.messages) if each is not None]
        return [] if item is None else [item]

    def feed(self, payload: bytes) -> Tensor | wire.Message | None:
        """Returns nothing while a tensor is incomplete. Raises only ProtocolError."""
        try:
            message, data = _parse(payload)
            if message.HasField("head"):
                head = message.head
                dtype, shape, bits = head.dtype, tuple(head.shape[:]), head.packed_bits
                _check(dtype, shape, bits, head.size)
                if self._head is None and len(data) == head.size:
                    return Tensor(head, decode(Encoded(dtype, shape, data, bits)))
                self._begin(head)
            elif not data:
                return message
            return self._extend(data)
        except (DecodeError, ValueError, OverflowError) as error:
            raise ProtocolError(f"a message cannot be read: {error}") from None

    def _begin(self, head: wire.TensorHead) -> None:
        if self._head is not None:
            raise ValueError("a tensor starts inside another")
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
        whole = Encoded(head.dtype, tuple(head.shape), buffer, head.packed_bits)
        return Tensor(head, decode(whole))


@lru_cache(maxsize=256)  # A stream repeats a few.
def _check(dtype: int, shape: tuple[int, ...], bits: int, coming: int) -> None:
    """`coming` is the number of its bytes that the head announces."""
    if len(shape) > _MAX_DIMENSIONS:
        raise ValueError(f"a tensor has {len(shape)} dimensions")
    is_text = dtype == dtypes.STRING
    if bits and (is_text or bits not in PACKED_BITS):
        raise ValueError("a tensor is packed in an unknown way")
    size = coming if is_text else dtypes.byte_size(dtype, shape)
    if size > MAX_FRAME_BYTES or coming > MAX_FRAME_BYTES:
        raise ValueError(f"a tensor of {max(size, coming)} bytes is over the limit")
    if coming > size or (coming < size and not bits):
        raise ValueError("a tensor's size does not fit its shape")


def _parse(payload: bytes) -> tuple[wire.Message, memoryview]:
    """Data that comes first and only once, as we write it, is not copied."""
    if span := _leading_data(payload):
        start, end = span
        rest = wire.Message.FromString(payload[end:])
        if not rest.data and end + rest.ByteSize() == len(payload):
            return rest, memoryview(payload)[start:end]
    message = wire.Message.FromString(payload)
    return message, memoryview(message.data)


def _leading_data(payload: bytes) -> tuple[int, int] | None:
    if payload and payload[0] == _DATA_TAG:
        length = 0
        for place, byte in enumerate(payload[1 : 1 + _LONGEST_VARINT]):
            length |= (byte & 0x7F) << 7 * place
            if byte < 0x80:
                return place + 2, place + 2 + length
    return None


@lru_cache(maxsize=256)
def _field_start(tag: int, length: int) -> bytes:
    encoded = [tag]
    while length >= 0x80:
        encoded.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*encoded, length])


def _decode_strings(data: memoryview, shape: tuple[int, ...]) -> Array:
    texts, position = [], 0
    while position < len(data):
        start = position + 4
        position = start + int.from_bytes(data[position:start], "little")
        texts.append(str(data[start:position], "utf-8"))
    if position != len(data) or len(texts) != math.prod(shape):
        raise ValueError("a tensor's strings do not fit its shape")
    return np.array(texts, object).reshape(shape)
