"""The initializer's side of one node: connect, hand over its slices, and do so again if it goes."""

import asyncio
import logging
from typing import NoReturn, Protocol

import grpc

from ...core.store import Store
from ...core.values import Address, Digest
from ...proto import wire_pb2 as wire
from ...proto.faults import Fault, LinkError
from ...proto.framing import Tensor
from ...proto.keys import Key
from ...proto.link import RETRY_S, Link, open_link
from ...proto.outbox import Outbox
from ...proto.version import too_old

log = logging.getLogger(__name__)

_PATIENT_RETRY_S = 10.0
_DESCRIBE_TIMEOUT_S = 2.0


class Listener(Protocol):
    def node_changed(self, node: "NodeConnection") -> None: ...

    def received(self, node: "NodeConnection", item: Tensor | wire.Message) -> None: ...


class NodeConnection:
    """Ready if it has an `outbox`, down if it has an `error`, and otherwise on its way up."""

    def __init__(
        self, address: Address, assignment: wire.Assignment, store: Store, listener: Listener
    ) -> None:
        self.address = address
        self.assignment = assignment
        self.outbox: Outbox | None = None
        self.error: LinkError | None = None
        self.link_faults: dict[str, str] = {}
        """For each next hop that the node has reported on: empty if the link is up."""
        self.is_crowded = False
        """Whether it waits for the pipeline's other deployment to make room."""
        self.prepared = wire.Prepared()
        """How it computes, as it said when it last became ready."""
        self.bytes_pushed = 0
        self.rss: int | None = None
        """When it was last measured, if the node is still there."""
        self.peak_rss: int | None = None
        self._store = store
        self._listener = listener
        self._link: Link | None = None
        self._reassigned = asyncio.Event()
        self._replies: asyncio.Queue[wire.Prepared] = asyncio.Queue()

    def __str__(self) -> str:
        return (
            f"{self.address} ({', '.join(part.name for part in self.assignment.parts) or 'spare'})"
        )

    @property
    def clock_ahead_s(self) -> float | None:
        return self._link.clock.ahead_s if self._link else None

    @property
    def round_trip_s(self) -> float | None:
        return self._link.clock.round_trip_s if self._link else None

    @property
    def is_ready(self) -> bool:
        return self.outbox is not None

    @property
    def is_willing(self) -> bool:
        return self.is_ready or self.is_crowded

    async def keep(self, key: Key | None, pipeline: str) -> NoReturn:
        while True:
            try:
                async with open_link(self.address, key, pipeline, from_initializer=True) as link:
                    self._link, self._replies, self.error = link, asyncio.Queue(), None
                    self._reassigned.clear()
                    try:
                        await link.run(self._receive, self._prepare(link), self._reassigned.wait())
                    finally:
                        self._link, self.outbox, self.link_faults = None, None, {}
                        self.is_crowded, self.rss = False, None
            except LinkError as error:
                previous, self.error = self.error, error
                if previous is None or previous.fault is not error.fault:
                    self._listener.node_changed(self)
                await asyncio.sleep(_PATIENT_RETRY_S if error.fault.needs_a_person else RETRY_S)

    def reassign(self, assignment: wire.Assignment) -> None:
        """The link is made anew, which releases all that the node held for the old assignment."""
        self.assignment, self.outbox, self.link_faults = assignment, None, {}
        self.is_crowded = False
        self._reassigned.set()

    async def measure_memory(self) -> None:
        if (link := self._link) is None:
            return
        try:
            answer = await link.stub.describe(wire.Empty(), timeout=_DESCRIBE_TIMEOUT_S)
        except (grpc.RpcError, grpc.aio.UsageError):
            return
        except asyncio.CancelledError:
            # grpc.aio also raises this if the link ends meanwhile.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            return
        self.peak_rss = max(self.peak_rss or 0, answer.peak_rss)
        if link is self._link:
            self.rss = answer.rss

    def _receive(self, item: Tensor | wire.Message) -> None:
        if self._reassigned.is_set():
            return
        if isinstance(item, wire.Message) and item.HasField("prepared"):
            self._replies.put_nowait(item.prepared)
        else:
            self._listener.received(self, item)

    async def _prepare(self, link: Link) -> bool:
        """Goes on for as long as the assignment does."""
        if refusal := too_old(link.version, self.assignment):
            raise refusal
        reply = await self._assign(link)
        if reply.lacking:
            await self._push(link, list(reply.lacking))
            reply = await self._assign(link)
        if reply.error or reply.lacking:
            cause = reply.error or "its cache loses the files that it is sent."
            raise LinkError(Fault.CANNOT_PREPARE, f"{Fault.CANNOT_PREPARE.value}: {cause}")
        if not self._reassigned.is_set():
            self.prepared, self.outbox = reply, link.outbox
            self._listener.node_changed(self)
            await self.measure_memory()
        return await self._reassigned.wait()

    async def _assign(self, link: Link) -> wire.Prepared:
        link.outbox.send(wire.Message(assignment=self.assignment))
        link.liveness.is_loading = True
        while (reply := await self._replies.get()).crowded:
            self.is_crowded = True
        link.liveness.is_loading = self.is_crowded = False
        return reply

    async def _push(self, link: Link, files: list[Digest]) -> None:
        try:
            size = sum(self._store.path(file).stat().st_size for file in files)
            log.log(
                logging.INFO if size > 1e6 else logging.DEBUG,
                "Sending %.0f MB to %s",
                size / 1e6,
                self,
            )
            for file in files:
                with self._store.path(file).open("rb") as opened:
                    await link.push(file, opened)
        except OSError as error:
            raise LinkError(
                Fault.CANNOT_PREPARE, f"its slice is gone from this machine's cache: {error}"
            ) from None
        except grpc.aio.AioRpcError as error:
            if error.code() is not grpc.StatusCode.ABORTED:
                raise
            cause = f"{Fault.CANNOT_PREPARE.value}: {error.details()}"
            raise LinkError(Fault.CANNOT_PREPARE, cause) from None
        self.bytes_pushed += size
