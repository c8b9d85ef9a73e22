"""Fuzz the tensor decoder: only ProtocolError may come out, and tensors must survive a resend.

    .venv/bin/pip install --target build/atheris atheris
    PYTHONPATH=build/atheris .venv/bin/python tests/fuzz/fuzz_decoder.py build/decoder-corpus \\
        -max_total_time=600 -artifact_prefix=build/

The first argument is the corpus folder, which is made and seeded. The others are libFuzzer's.
An input is a stream: each payload is its kind in one byte, its length in another, and its body.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import atheris
import ml_dtypes  # noqa: F401  Loaded on demand otherwise, in the middle of a run.
import numpy as np

from layerline.proto import wire_pb2 as wire

with atheris.instrument_imports(include=["layerline"]):
    from layerline.core import dtypes
    from layerline.proto.framing import Decoder, ProtocolError, Tensor, encode, tensor_messages

RAW, DATA, HEAD = range(3)
SIDES = (0, 1, 2, 3, 4, 5, 7, 8, 255, 2**16, 2**31 - 1, 2**31, 2**32, 2**63 - 1, 2**63, 2**64 - 1)


def payloads(stream: bytes) -> Iterator[bytes]:
    while len(stream) >= 2:
        kind, end = stream[0] % 3, 2 + stream[1]
        body, stream = stream[2:end], stream[end:]
        if kind == HEAD and len(body) >= 2:
            yield plausible_head(body)
        else:
            yield wire.Message(data=body).SerializeToString() if kind == DATA else body


def plausible_head(body: bytes) -> bytes:
    """Random bytes seldom give a size that fits the shape, and most of the decoder lies beyond."""
    dtype, end = body[0] % 32, 2 + body[1] % 70
    shape, data = [SIDES[side % len(SIDES)] for side in body[2:end]], body[end:]
    size = len(data)
    if dtype != dtypes.STRING:
        with suppress(ValueError):
            size = dtypes.byte_size(dtype, shape) % 2**64
    head = wire.TensorHead(dtype=dtype, shape=shape, size=size)
    return wire.Message(head=head, data=data).SerializeToString()


def check_resend(tensor: Tensor, received: bytes) -> None:
    sent = encode(tensor.array)
    assert (sent.dtype, sent.shape) == (tensor.head.dtype, tuple(tensor.head.shape))
    # The last byte of a packed type may end in padding, which carries no meaning.
    is_packed = dtypes.byte_size(sent.dtype, [8]) < 8
    meaningful = slice(-1 if is_packed else None)
    assert sent.data[meaningful] == received[meaningful]
    *_, again = map(Decoder().feed, tensor_messages(tensor.head, sent))
    assert again.head == tensor.head
    assert encode(again.array) == sent


def check(stream: bytes) -> None:
    """What the decoder accepts, it must read as protobuf itself does."""
    decoder, received = Decoder(), b""
    for payload in payloads(stream):
        try:
            item = decoder.feed(payload)
        except ProtocolError:
            return
        message = wire.Message.FromString(payload)
        received += message.data
        if isinstance(item, Tensor):
            check_resend(item, received)
            received = b""
        elif item is not None:
            assert item == message


def seeds() -> Iterator[bytes]:
    texts = np.array(["", "naïve"], object)
    for code in range(1, 29):
        array = texts if code == dtypes.STRING else np.ones((2, 3), dtypes.numpy_type(code))
        [payload] = tensor_messages(wire.TensorHead(name="x"), encode(array))
        yield bytes([RAW, len(payload)]) + payload
        yield bytes([HEAD, 3, code, 1, 4, DATA, 2, 0, 0, DATA, 2, 0, 0])
    failure = wire.Message(failure=wire.Failure(error="no room")).SerializeToString()
    yield bytes([RAW, len(failure)]) + failure


if __name__ == "__main__":
    if not (corpus := Path(sys.argv[1])).exists():
        corpus.mkdir(parents=True)
        for number, seed in enumerate(seeds()):
            (corpus / f"seed{number}").write_bytes(seed)
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
