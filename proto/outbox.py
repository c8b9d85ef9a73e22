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
        self._filled: asyncio.Future[None] | None = None
        """What the writer waits for. An Event takes twice the steps."""

    def send(self, message: wire.Message) -> None:
        self._put([message.SerializeToString()])

    def send_tensors(self, tensors: Sequence[Outgoing]) -> None:
        if len(tensors) == 1:
            self._put(tensor_messages(*tensors[0]))
        else:
            payloads = chain.from_iterable(starmap(tensor_messages, tensors))
            self._put(bundled(payloads) if self.may_bundle else payloads)

    def then(self, callback: Callable[[], None]) -> None:
        self._put(callback)

    async def write_with(self, write: Callable[[bytes], Awaitable[object]]) -> NoReturn:
        loop = asyncio.get_running_loop()
        while True:
            while self._queue:
                await self._write(self._queue.popleft(), write)
            self._filled = loop.create_future()
            await self._filled

    def discard(self) -> None:
        while self._queue:
            if callable(item := self._queue.popleft()):
                item()

    def _put(self, item: Iterable[bytes] | Callable[[], None]) -> None:
        self._queue.append(item)
        if self._filled and not self._filled.done():
            self._filled.set_result(None)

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
