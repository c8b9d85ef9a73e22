"""Checking which files a slice's graph would read, without loading the `onnx` package."""

from collections.abc import Collection

from google.protobuf.message import DecodeError, Message

from ..errors import ClusterError
from ..proto import wire_pb2 as wire


def check_file_names(graph: bytes, weights: Collection[str]) -> None:
    """A graph may name its own weight files in the cache, and nothing else."""
    try:
        pending: list[Message] = [wire.OnnxOutline.FromString(graph)]
    except DecodeError:
        raise ClusterError("the slice is not an ONNX graph.") from None
    while pending:
        message = pending.pop()
        if not isinstance(message, wire.OnnxOutline.Entry):
            for _, value in message.ListFields():
                pending.extend(value)
        elif message.key == "location" and message.value not in weights:
            raise ClusterError(
                f"the slice reads {message.value[:80]!r}, which is not one of its files."
            )
