"""One pipeline's use of this node: join, run, send on. It ends with its initializer's stream."""

import asyncio
import logging
from collections.abc import Collection
from contextlib import suppress
from typing import NoReturn

from ..core.values import INITIALIZER, Attempt, Digest
from ..engine.base import EngineSpec
from ..engine.devices import require
from ..errors import ClusterError, LayerlineError
from ..proto import wire_pb2 as wire
from ..proto.framing import Encoded, ProtocolError, Tensor, decode
from ..proto.outbox import Outbox
from . import host
from .next_hops import NextHops
from .resources import Resources
from .schedule.join import JoinKey, Outcome
from .slices import LoadedPart
from .step import Step

log = logging.getLogger(__name__)

_SETTLE_S = 0.1


class Session:
    def __init__(self, hello: wire.Hello, outbox: Outbox, resources: Resources) -> None:
        self._address = hello.address
        self._name = hello.pipeline
        self._is_closed = False
        self._initializer = outbox
        self._resources = resources
        self._joins = resources.joins
        self._next_hops = NextHops(hello.pipeline, resources.key, outbox.send)
        self._assignments: asyncio.Queue[wire.Assignment] = asyncio.Queue()
        self._parts: dict[tuple[str, int], LoadedPart] = {}
        self._steps: set[Step] = set()
        self._joins.open(self)

    @property
    def part_names(self) -> list[str]:
        return [part.spec.name for part in self._parts.values()]

    @property
    def _is_changing(self) -> bool:
        return self._resources.tenants.has_kin(self._name)

    def close(self) -> None:
        self._is_closed = True
        self._joins.close(self)
        self._cancel_unwanted()
        self._next_hops.keep(())
        self._parts.clear()
        self._resources.cache.let_go(self)
        self._resources.limit_frames(self, None)
        host.return_free_memory()

    def receive(self, item: Tensor | wire.Message) -> None:
        if isinstance(item, Tensor):
            self._join(item)
        elif item.HasField("assignment"):
            self._assignments.put_nowait(item.assignment)
        elif item.HasField("abandoned"):
            attempts = [Attempt(a.frame, a.number) for a in item.abandoned.attempts]
            self._joins.abandon(self, item.abandoned.oldest, attempts)
            self._cancel_unwanted()

    async def prepare_assignments(self) -> NoReturn:
        while True:
            assignment = await self._assignments.get()
            try:
                prepared = await self._prepare(assignment)
            except LayerlineError as error:
                log.error("Cannot take the slice: %s", error)
                prepared = wire.Prepared(error=str(error))
            self._initializer.send(wire.Message(prepared=prepared))
            if self._parts and self._is_changing:
                await self._resources.tenants.until_alone(self._name)
                await self._limit_frames(assignment)  # The other's room is ours now.

    async def _prepare(self, assignment: wire.Assignment) -> wire.Prepared:
        resources = self._resources
        slices, sizes = resources.slices, dict(assignment.file_sizes)
        memory = resources.memory_for(assignment)
        runner = resources.spec_for(assignment)
        threads, device = runner.threads, runner.device
        # Refuse before any file travels.
        await asyncio.to_thread(require, device)
        if self._is_changing:
            if lacking := await self._wait_for_room(assignment, runner):
                return wire.Prepared(lacking=lacking)
        else:
            await asyncio.to_thread(slices.must_be_lean, assignment, runner, memory)
        resources.cache.hold(self, sizes)
        lacking = await asyncio.to_thread(resources.cache.make_room_for, sizes)
        if lacking or assignment.files_only:
            return wire.Prepared(lacking=lacking)
        parts = await asyncio.to_thread(slices.load, assignment, runner, memory)
        resources.tenants.add(self._name, parts)
        for part in parts:
            self._parts[assignment.deployment, part.spec.index] = part
        await self._limit_frames(assignment)
        self._next_hops.keep(set(assignment.next_hops) - {self._address})
        where = f"threads: {threads}" if device == "cpu" else device
        log.info("Ready to run %s (%s)", ", ".join(self.part_names) or "as a spare", where)
        return wire.Prepared(threads=threads)

    async def _wait_for_room(self, assignment: wire.Assignment, runner: EngineSpec) -> list[Digest]:
        """Beside the deployment that this one replaces, or else after it. Files come first."""
        resources, sizes = self._resources, dict(assignment.file_sizes)
        resources.cache.hold(self, sizes)
        with suppress(ClusterError):  # It may still fit alone.
            if lacking := await asyncio.to_thread(resources.cache.make_room_for, sizes):
                return lacking
            # Squeezed in beside the other, its slices would stay slower than they need be.
            memory = resources.memory_for(assignment)
            if not await asyncio.to_thread(
                resources.slices.must_be_lean, assignment, runner, memory
            ):
                return []
        self._initializer.send(wire.Message(prepared=wire.Prepared(crowded=True)))
        await resources.tenants.until_alone(self._name)
        host.return_free_memory()
        return []

    async def _limit_frames(self, assignment: wire.Assignment) -> None:
        if memory := self._resources.memory_for(assignment):
            room_for_frames = self._resources.slices.room_for_frames
            room = await asyncio.to_thread(room_for_frames, assignment, memory)
            self._resources.limit_frames(self, room)

    def _join(self, tensor: Tensor) -> None:
        head = tensor.head
        part = self._parts.get((head.deployment, head.target))
        if part is None:
            return  # Sent before this node restarted; the initializer has replayed it.
        if len(head.route) <= part.last_target:
            raise ProtocolError("a tensor's route is too short")
        attempt = Attempt(head.attempt.frame, head.attempt.number)
        key = JoinKey(self, head.deployment, head.target, attempt)
        self._joins.abandon(self, head.oldest)
        outcome = self._joins.add(key, head.name, tensor, tensor.size, part.runner.inputs)
        if isinstance(outcome, dict):
            step = Step(key, part, outcome, self._send_on)
            self._steps.add(step)
            self._resources.worker.submit(step)
        else:
            self._report(outcome, attempt, part)

    def _cancel_unwanted(self) -> None:
        for step in self._steps:
            if not self._joins.wants(step.key):
                step.cancel()

    def _report(self, outcome: Outcome, attempt: Attempt, part: LoadedPart) -> None:
        # During a change, room is short only until the old deployment is released.
        if outcome is Outcome.REFUSED or (outcome is Outcome.TOO_LARGE and self._is_changing):
            self._fail(attempt, "no room", refused=True)
        elif outcome is Outcome.TOO_LARGE:
            limit = self._joins.max_bytes / 1e6
            self._fail(
                attempt,
                f"{self._who(part)} has room for {limit:,.0f} MB of frames, and this one alone is "
                "larger. Send smaller frames, or raise its `memory` if it has one.",
            )

    def _send_on(self, step: Step) -> None:
        key = step.key
        self._steps.remove(step)
        if self._is_closed and not self._steps:  # This one still holds its slice, but not for long.
            asyncio.get_running_loop().call_later(_SETTLE_S, host.return_free_memory)
        if step.error is not None and self._joins.wants(key):
            self._fail(key.attempt, f"{self._who(step.part)}: {step.error}")
        if step.error is not None or not self._joins.wants(key):
            self._joins.release(key)
            return
        if refusal := self._joins.ran(key, step.output_bytes):
            self._report(refusal, key.attempt, step.part)
            return
        self._resources.frames += 1
        log.debug(
            "Frame %d: %s took %.1f ms", key.attempt.frame, step.part.spec.name, step.hop.compute_ms
        )
        own: list[tuple[wire.TensorHead, Encoded]] = []
        leaving: dict[Outbox, list[tuple[wire.TensorHead, Encoded]]] = {}
        for send, tensor in step.outputs:
            head = step.head_for(send)
            if send.target == INITIALIZER:
                outbox: Outbox | None = self._initializer
            elif step.stays_here(send):
                own.append((head, tensor))
                continue
            else:
                outbox = self._next_hops.outbox(head.route[send.target])
            if outbox:
                leaving.setdefault(outbox, []).append((head, tensor))
        for outbox, tensors in leaving.items():
            outbox.send_tensors(tensors)
        self._release_when_sent(step, leaving)
        for head, tensor in own:
            head.size, head.shape[:] = len(tensor.data), tensor.shape
            self._join(Tensor(head, decode(tensor)))

    def _release_when_sent(self, step: Step, outboxes: Collection[Outbox]) -> None:
        key, left = step.key, len(outboxes)

        def one_sent() -> None:
            nonlocal left
            left -= 1
            if not left:
                self._joins.release(key)

        if not outboxes:
            self._joins.release(key)
            return
        for outbox in outboxes:
            outbox.then(one_sent)

    def _fail(self, attempt: Attempt, error: str, refused: bool = False) -> None:
        log.debug("Frame %d: %s", attempt.frame, error)
        failure = wire.Failure(
            attempt=wire.Attempt(frame=attempt.frame, number=attempt.number),
            error=error,
            refused=refused,
        )
        self._initializer.send(wire.Message(failure=failure))

    def _who(self, part: LoadedPart) -> str:
        return f"role '{part.spec.name}' on {self._address}"
