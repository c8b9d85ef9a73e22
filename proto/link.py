"""The calling end of a link to a node: a data stream, and a heartbeat that watches it."""

import asyncio
import logging
import time
import uuid
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import chain, repeat
from typing import IO, Any, NoReturn, TypeVar

import grpc
from google.protobuf.message import DecodeError

from ..core.tasks import first_of
from ..core.values import Address, Digest
from ..errors import own_fault
from . import wire_pb2 as wire
from .channels import CONNECT_TIMEOUT_S, Stub, diagnose, open_stub, resolve
from .faults import Fault, LinkError
from .framing import PIECE_BYTES, Decoder, ProtocolError, Tensor
from .heartbeat import BEAT_S, Liveness, PeerClock
from .keys import Key
from .outbox import Outbox
from .version import OURS, incompatibility, reads_bundles

log = logging.getLogger(__name__)

T = TypeVar("T")

RETRY_S = 0.5

# What grpc.aio raises on a stream that has ended.
_STREAM_ERRORS = (grpc.RpcError, asyncio.InvalidStateError, grpc.aio.InternalError)


class Link:
    def __init__(self, name: str, stub: Stub, heartbeat_stub: Stub) -> None:
        self.stub = stub
        self.outbox = Outbox()
        self.liveness = Liveness()
        self.clock = PeerClock()
        self.version = wire.Version()
        self._name = name
        self._data = stub.connect()
        self._heartbeat = heartbeat_stub.heartbeat()
        self._decoder = Decoder()
        self._bytes_pushed = 0

    async def greet(self, hello: wire.Hello) -> None:
        with suppress(*_STREAM_ERRORS):  # Reading gives the reason.
            await self._data.write(wire.Message(hello=hello).SerializeToString())
        reply = await self._data.read()
        if reply is grpc.aio.EOF:
            raise LinkError(Fault.CLOSED)
        try:
            welcome = wire.Message.FromString(reply).welcome
        except DecodeError:
            raise LinkError(Fault.NOT_A_NODE) from None
        if problem := incompatibility(welcome.version, OURS):
            raise LinkError(Fault.OTHER_VERSION, problem)
        if welcome.is_stranger:
            raise LinkError(Fault.STRANGER)
        self.version = welcome.version
        self.outbox.may_bundle = reads_bundles(welcome.version)

    async def run(
        self, receive: Callable[[Tensor | wire.Message], None], *work: Coroutine[Any, Any, T]
    ) -> T:
        """Keep the link going until `work` ends, or until it fails."""
        return await first_of(
            self._read(receive),
            *work,
            self.outbox.write_with(self._data.write),
            self._ping(),
            self._read_pongs(),
            self._watch(),
        )

    async def push(self, digest: Digest, file: IO[bytes]) -> None:
        """The heartbeat watches these bytes as it does the data stream's."""

        async def pieces() -> AsyncIterator[wire.FilePiece]:
            while data := await asyncio.to_thread(file.read, PIECE_BYTES):
                self._bytes_pushed += len(data)
                yield wire.FilePiece(digest=digest, link=self._name, data=data)

        await self.stub.push(pieces())

    async def _read(self, receive: Callable[[Tensor | wire.Message], None]) -> NoReturn:
        while (payload := await self._data.read()) is not grpc.aio.EOF:
            for item in self._decoder.read(payload):
                if isinstance(item, wire.Message) and item.HasField("leaving"):
                    raise LinkError(Fault.LEFT)
                try:
                    receive(item)
                except Exception as error:  # It may be of a kind that a stream raises too.
                    raise _own_fault(error) from None
        raise LinkError(Fault.CLOSED)

    async def _ping(self) -> NoReturn:
        # Quickly at first, so that the peer's clock is known by the first frame.
        pauses = chain(repeat(BEAT_S / 20, 3), repeat(BEAT_S))
        while True:
            self.clock.asked(time.perf_counter())
            await self._heartbeat.write(wire.Ping(link=self._name))
            await asyncio.sleep(next(pauses))

    async def _read_pongs(self) -> NoReturn:
        while (pong := await self._heartbeat.read()) is not grpc.aio.EOF:
            self.liveness.answered(pong.received, pong.sent)
            self.clock.answered(pong.clock_s, time.perf_counter())
        raise LinkError(Fault.CLOSED)

    async def _watch(self) -> NoReturn:
        while True:
            await asyncio.sleep(BEAT_S)
            sent = self.outbox.bytes_sent + self._bytes_pushed
            if fault := self.liveness.beat(sent, self._decoder.bytes_read):
                raise LinkError(fault)


@asynccontextmanager
async def open_link(
    address: Address, key: Key | None, pipeline: str, *, from_initializer: bool
) -> AsyncIterator[Link]:
    """Any failure, in opening the link or in using it, is a LinkError with the likely cause."""
    hello = wire.Hello(
        version=OURS,
        pipeline=pipeline,
        address=address,
        link=uuid.uuid4().hex,
        from_initializer=from_initializer,
    )
    with _as_link_errors():
        target = await resolve(address)
        async with open_stub(target, key) as stub, open_stub(target, key) as heartbeat_stub:
            link = Link(hello.link, stub, heartbeat_stub)
            try:
                async with asyncio.timeout(CONNECT_TIMEOUT_S):
                    await link.greet(hello)
            except TimeoutError:
                raise LinkError(Fault.UNREACHABLE) from None
            except grpc.aio.AioRpcError as error:
                raise await diagnose(error, address, key is not None) from None
            try:
                yield link
            finally:
                link.outbox.discard()


@contextmanager
def _as_link_errors() -> Iterator[None]:
    try:
        yield
    except _STREAM_ERRORS:
        raise LinkError(Fault.CLOSED) from None
    except ProtocolError as error:
        raise LinkError(Fault.NOT_A_NODE, str(error)) from None
    except LinkError:
        raise
    except Exception as error:
        raise _own_fault(error) from None
    except asyncio.CancelledError:
        # grpc.aio also raises this in the reader of a stream that its peer has cancelled.
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise LinkError(Fault.CLOSED) from None


def _own_fault(error: Exception) -> LinkError:
    """The link is made anew, so that no frame waits on it. The peer has not crashed."""
    log.error("Dropping a link", exc_info=error)
    return LinkError(Fault.OWN_FAULT, own_fault(error))
