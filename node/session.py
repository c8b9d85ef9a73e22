"""One pipeline's use of this node: its slices and links. It ends with its initializer's stream."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NoReturn

from ..core.values import DEFAULT_ENGINE, Address, Attempt, Digest
from ..errors import ClusterError, LayerlineError, own_fault
from ..proto import wire_pb2 as wire
from ..proto.faults import Fault, LinkError
from ..proto.framing import ProtocolError, Tensor
from ..proto.keys import Key
from ..proto.link import RETRY_S, open_link
from ..proto.outbox import Outbox
from .resources import Resources
from .schedule.forwarding import Forwarder
from .schedule.step import Step
from .slices import Lease

log = logging.getLogger(__name__)


class NextHops:
    """Keeps the links up, and reports each change so that routes can avoid a broken one."""

    def __init__(
        self, pipeline: str, key: Key | None, report: Callable[[wire.Message], None]
    ) -> None:
        self._pipeline = pipeline
        self._key = key
        self._report = report
        self._keepers: dict[str, asyncio.Task[None]] = {}
        self._outboxes: dict[str, Outbox] = {}

    def outbox(self, address: str) -> Outbox | None:
        return self._outboxes.get(address)

    def keep(self, addresses: Iterable[str]) -> None:
        """Have links to these addresses, and to no others."""
        wanted = set(addresses)
        for address in self._keepers.keys() - wanted:
            self._keepers.pop(address).cancel()
        for address in wanted - self._keepers.keys():
            self._keepers[address] = asyncio.create_task(self._keep(Address(address)))

    async def _keep(self, address: Address) -> None:
        fault: Fault | None = None
        while True:
            try:
                async with open_link(
                    address, self._key, self._pipeline, from_initializer=False
                ) as link:
                    log.info("Link to %s is up", address)
                    fault = None
                    self._outboxes[address] = link.outbox
                    self._tell(address, "")
                    try:
                        await link.run(lambda _: None)
                    finally:
                        del self._outboxes[address]
            except LinkError as error:
                if error.fault is not fault:
                    log.info("Link to %s is down: %s", address, error)
                    self._tell(address, str(error))
                fault = error.fault
            await asyncio.sleep(RETRY_S)

    def _tell(self, address: Address, fault: str) -> None:
        self._report(wire.Message(link_state=wire.LinkState(address=address, fault=fault)))


class Session:
    """The Host of a Forwarder, which decides what becomes of each tensor."""

    def __init__(self, hello: wire.Hello, outbox: Outbox, resources: Resources) -> None:
        self._address = hello.address
        self._is_closed = False
        self._initializer = outbox
        self._resources = resources
        self._slices = resources.slices
        self._lease = Lease(hello.pipeline)
        self._next_hops = NextHops(hello.pipeline, resources.key, outbox.send)
        self._assignments: asyncio.Queue[wire.Assignment] = asyncio.Queue()
        self._forwarder = Forwarder(hello.address, outbox, resources.joins, self)

    @property
    def part_names(self) -> list[str]:
        return [part.spec.name for part in self._forwarder.parts.values()]

    @property
    def is_changing(self) -> bool:
        return self._slices.has_other_deployment(self._lease)

    def next_hop(self, address: str) -> Outbox | None:
        return self._next_hops.outbox(address)

    def submit(self, step: Step) -> None:
        self._resources.worker.submit(step, self._finish)

    def close(self) -> None:
        self._is_closed = True
        self._forwarder.close()
        self._next_hops.keep(())
        self._resources.cache.let_go(self)
        self._resources.limit_frames(self, None)
        self._release_if_done()

    def receive(self, item: Tensor | wire.Message) -> None:
        try:
            if isinstance(item, Tensor):
                self._forwarder.join(item, time.perf_counter())
            elif item.HasField("assignment"):
                self._assignments.put_nowait(item.assignment)
            elif item.HasField("abandoned"):
                self._forwarder.abandon(item.abandoned)
        except ProtocolError:
            raise
        except Exception as error:
            sent = item.head.attempt if isinstance(item, Tensor) else None
            self._own_fault(Attempt(sent.frame, sent.number) if sent else None, error)

    def _finish(self, step: Step) -> None:
        attempt = step.key.attempt
        try:
            self._resources.frames += self._forwarder.finish(step, time.perf_counter())
        except Exception as error:
            self._own_fault(attempt, error)
        if log.isEnabledFor(logging.DEBUG):
            outcome = step.error or f"took {step.hop.compute_ms:.1f} ms"
            log.debug("Frame %d: %s %s", attempt.frame, step.part.spec.name, outcome)
        self._release_if_done()

    def _own_fault(self, attempt: Attempt | None, error: Exception) -> None:
        """Silence would leave the frame waiting, and hanging up would look like a crash."""
        log.error("A message could not be handled", exc_info=error)
        if attempt:
            self._forwarder.fail(attempt, f"{self._address}: {own_fault(error)}")

    def _release_if_done(self) -> None:
        if self._is_closed and not self._forwarder.steps:
            self._slices.release(self._lease)

    async def prepare_assignments(self) -> NoReturn:
        while True:
            assignment = await self._assignments.get()
            try:
                prepared = await self._prepare(assignment)
            except LayerlineError as error:
                log.error("Cannot take the slice: %s", error)
                prepared = wire.Prepared(error=str(error))
            except Exception as error:
                log.exception("Cannot take the slice")
                prepared = wire.Prepared(error=own_fault(error))
            self._initializer.send(wire.Message(prepared=prepared))
            if self._forwarder.parts and self.is_changing:
                await self._slices.until_alone(self._lease)
                await self._limit_frames(assignment)  # The other's memory is ours now.

    async def _prepare(self, assignment: wire.Assignment) -> wire.Prepared:
        resources, sizes = self._resources, dict(assignment.file_sizes)
        spec, memory = resources.spec_for(assignment), resources.memory_for(assignment)
        # Refuse before any file travels.
        arithmetic = await asyncio.to_thread(resources.require, spec)
        if self.is_changing:
            if lacking := await self._wait_for_memory(assignment):
                return wire.Prepared(lacking=lacking)
        else:
            await asyncio.to_thread(self._slices.must_be_lean, assignment, spec, memory)
        resources.cache.hold(self, sizes)
        lacking = await asyncio.to_thread(resources.cache.make_room_for, sizes)
        if lacking or assignment.files_only:
            return wire.Prepared(lacking=lacking)
        speedup = await asyncio.to_thread(resources.int8_speedup, assignment)
        parts = await asyncio.to_thread(self._slices.acquire, self._lease, assignment, spec, memory)
        self._forwarder.parts |= {(assignment.deployment, part.spec.index): part for part in parts}
        await self._limit_frames(assignment)
        self._next_hops.keep(set(assignment.next_hops) - {self._address})
        where = f"threads: {spec.threads}" if spec.device == "cpu" else spec.device
        where += (
            f", {spec.engine}" * (spec.engine != DEFAULT_ENGINE) + f", {arithmetic}" * spec.half
        )
        log.info("Ready to run %s (%s)", ", ".join(self.part_names) or "as a spare", where)
        if 0 < speedup < 1:
            log.warning("int8 is slower than float32 here: it has %.2f of the speed", speedup)
        return wire.Prepared(
            threads=spec.threads,
            engine=spec.engine,
            arithmetic=arithmetic,
            int8_speedup=speedup,
            slots=max((part.slots for part in parts), default=0),
        )

    async def _wait_for_memory(self, assignment: wire.Assignment) -> list[Digest]:
        """Beside the deployment that this one replaces, or else after it. Files come first."""
        resources, sizes = self._resources, dict(assignment.file_sizes)
        spec, memory = resources.spec_for(assignment), resources.memory_for(assignment)
        resources.cache.hold(self, sizes)
        with suppress(ClusterError):  # It may still fit alone.
            if lacking := await asyncio.to_thread(resources.cache.make_room_for, sizes):
                return lacking
            # Squeezed in beside the other, its slices would stay slower than they need be.
            if not await asyncio.to_thread(self._slices.must_be_lean, assignment, spec, memory):
                return []
        self._initializer.send(wire.Message(prepared=wire.Prepared(crowded=True)))
        await self._slices.until_alone(self._lease)
        return []

    async def _limit_frames(self, assignment: wire.Assignment) -> None:
        if memory := self._resources.memory_for(assignment):
            limit = await asyncio.to_thread(self._slices.bytes_for_frames, assignment, memory)
            self._resources.limit_frames(self, limit)
