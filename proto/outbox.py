"""The sending side of a data stream."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import NoReturn

from . import wire_pb2 as wire
from .framing import Encoded, tensor_messages


class Outbox:
    """Takes messages without waiting, for one task to write: two writers would kill the stream."""

    def __init__(self) -> None:
        self.bytes_sent = 0
        self._queue: asyncio.Queue[Iterable[bytes] | Callable[[], None]] = asyncio.Queue()

    def send(self, message: wire.Message) -> None:
        self._queue.put_nowait([message.SerializeToString()])

    def send_tensor(self, head: wire.TensorHead, tensor: Encoded) -> None:
        self._queue.put_nowait(tensor_messages(head, tensor))

    def then(self, callback: Callable[[], None]) -> None:
        """Call back once all that is queued has been written, or lost with the stream."""
        self._queue.put_nowait(callback)

    async def write_with(self, write: Callable[[bytes], Awaitable[object]]) -> NoReturn:
        while True:
            await self._write(await self._queue.get(), write)

    def discard(self) -> None:
        while not self._queue.empty():
            if callable(item := self._queue.get_nowait()):
                item()

    async def _write(
        self,
        item: Iterable[bytes] | Callable[[], None],
        write: Callable[[bytes], Awaitable[object]],
    ) -> None:
        if callable(item):
            item()
            return
        for payload in item:
            self.bytes_sent += len(payload)
            await write(payload)
