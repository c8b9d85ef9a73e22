"""The sending side of a data stream."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import NoReturn

from . import wire_pb2 as wire
from .framing import Encoded, tensor_messages


class Outbox:
    """Takes messages without waiting, for one task to write: two writers would kill the stream."""

    def __init__(self) -> None:
        self.bytes_sent = 0
        self._queue: deque[Iterable[bytes] | Callable[[], None]] = deque()
        self._filled = asyncio.Event()

    def send(self, message: wire.Message) -> None:
        self._put([message.SerializeToString()])

    def send_tensor(self, head: wire.TensorHead, tensor: Encoded) -> None:
        self._put(tensor_messages(head, tensor))

    def then(self, callback: Callable[[], None]) -> None:
        """Call back once all that is queued has been written, or lost with the stream."""
        self._put(callback)

    async def write_with(self, write: Callable[[bytes], Awaitable[object]]) -> NoReturn:
        while True:
            while self._queue:
                await self._write(self._queue.popleft(), write)
            self._filled.clear()
            await self._filled.wait()

    def discard(self) -> None:
        while self._queue:
            if callable(item := self._queue.popleft()):
                item()

    def _put(self, item: Iterable[bytes] | Callable[[], None]) -> None:
        self._queue.append(item)
        self._filled.set()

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
