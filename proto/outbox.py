"""The sending side of a data stream."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from itertools import chain, starmap
from typing import NoReturn

from . import wire_pb2 as wire
from .framing import bundled, tensor_messages
from .sender import Outgoing


class Outbox:
    """A Sender that queues, for one task to write: two writers would kill the stream."""

    def __init__(self) -> None:
        self.bytes_sent = 0
        self.may_bundle = False
        self._queue: deque[Iterable[bytes] | Callable[[], None]] = deque()
        self._filled = asyncio.Event()

    def send(self, message: wire.Message) -> None:
        self._put([message.SerializeToString()])

    def send_tensors(self, tensors: Sequence[Outgoing]) -> None:
        payloads = chain.from_iterable(starmap(tensor_messages, tensors))
        self._put(bundled(payloads) if self.may_bundle and len(tensors) > 1 else payloads)

    def then(self, callback: Callable[[], None]) -> None:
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
