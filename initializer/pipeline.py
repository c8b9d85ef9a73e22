"""One initializer's use of the nodes for one model: frames in, results out.

The dispatcher decides; this carries its decisions out and tells it what happened. It lives on
one event loop. Only `submit` may be called from other threads.
"""

import asyncio
import logging
import os
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count

from ..cluster.config import Config
from ..engine import Engine
from ..errors import ClusterError, FrameError
from ..models.compiling import Compiled
from ..proto import wire_pb2 as wire
from ..proto.faults import Fault
from ..proto.framing import Tensor
from ..results.result import Result
from ..sources.frame import Frame
from ..values import Address, Attempt, Route
from .dispatcher import Abandon, Dispatcher, GiveUp, Send
from .job import Job
from .journal import Journal
from .member import Member
from .meter import Meter
from .pacing import Pacer
from .placing import assignments, place
from .reading import scoring_for
from .roster import DEFAULT_WAIT_S, Roster
from .routing import Router
from .spares import with_spares
from .stats import Stats
from .timeline import Timeline

log = logging.getLogger(__name__)

_DECODERS = min(os.cpu_count() or 1, 8)


class Pipeline:
    def __init__(
        self,
        compiled: Compiled,
        config: Config,
        *,
        window: int | None = None,
        wait: float = DEFAULT_WAIT_S,
        first_frame: int = 0,
    ) -> None:
        deployment, store = compiled.deployment, compiled.model.store
        placement = place(deployment, config)
        self.compiled = compiled
        self.is_live = False
        """Whether its frames come from a camera, and so grow old if they wait."""
        self._pacer = pacer = Pacer(deployment, placement)
        self._window_is_fixed = window is not None
        self._places = (2 * window if window else pacer.most + pacer.overtakers) + _DECODERS
        window = window or pacer.window
        self.meter = Meter(warm_up=window)
        self.roster = Roster(assignments(compiled, placement, config), config, store, self, wait)
        self._config = config
        self._journal = Journal()
        self._timeline = Timeline(deployment, lambda at: self.roster.members[at].clock_ahead_s)
        self._loop = asyncio.get_running_loop()
        self._dispatcher = Dispatcher(Router(placement, deployment.edges), window)
        self._scoring = scoring_for(compiled, config)
        assembler = deployment.assembler
        self._assembler = Engine(store.path(assembler.graph), threads=1) if assembler else None
        self._pool = ThreadPoolExecutor(_DECODERS, "decode")
        self._numbers = count(first_frame)
        self._jobs: dict[int, Job] = {}
        self._decoding: deque[tuple[Job, asyncio.Future[None]]] = deque()
        self._rescue: asyncio.Task[None] | None = None
        self._running = False

    @property
    def window(self) -> int:
        return self._dispatcher.window

    @property
    def places(self) -> int:
        """Results that a reader should leave room for.

        With files, that keeps the window full while frames decode ahead, and while results wait
        for an earlier, slower one. No live frame is taken ahead.
        """
        return self.window if self.is_live else self._places

    async def start(self) -> None:
        """Returns once frames can flow. `close` must follow, even if this raises."""
        await self.roster.start(can_work=self._can_do_without_the_missing)
        self._running = True

    async def close(self) -> None:
        self._running = False
        self._journal.close()
        if self._rescue:
            self._rescue.cancel()
        self._fail_all(ClusterError("the cluster was closed before this frame had its result."))
        self._pool.shutdown(wait=False, cancel_futures=True)
        await self.roster.close()

    def submit(self, frame: Frame) -> Future[Result]:
        """Never waits, so callers must bound what they submit.

        A bad frame gives a Result with an error. The future raises only if the cluster fails.
        """
        result: Future[Result] = Future()
        result.set_running_or_notify_cancel()
        self._loop.call_soon_threadsafe(self._accept, frame, result)
        return result

    async def stats(self) -> Stats:
        members, meter = self.roster.members, self.meter
        await asyncio.gather(*(member.measure_memory() for member in members.values()))
        placement, parts = self._dispatcher.router.placement, self.compiled.deployment.parts
        places = [
            (index, address) for index, replicas in enumerate(placement) for address in replicas
        ]
        nodes = [
            meter.node_stats(index, parts[index], members[address])
            for index, address in dict.fromkeys([*places, *meter.loads])
        ]
        return Stats(
            frames=meter.frames,
            errors=meter.errors,
            replayed=self._dispatcher.replayed,
            fps=meter.fps,
            p50_ms=meter.latency_ms(0.5),
            p99_ms=meter.latency_ms(0.99),
            window=self.window,
            window_full=meter.window_full,
            nodes=tuple(nodes),
            faults=self._journal.faults,
        )

    def relocate(self, config: Config) -> None:
        """Go on with the same roles at these addresses. Not for a config with spares."""
        router, roster = self._dispatcher.router, self.roster
        self._config, router.placement = config, place(self.compiled.deployment, config)
        assigned = assignments(self.compiled, router.placement, config)
        for member in roster.working:
            old, new = member.assignment, assigned.pop(member.address, None)
            if new is None:
                self._dispatcher.node_down(member.address, crashed=False)
                roster.dismiss(member)
            elif (new.parts, new.next_hops) != (old.parts, old.next_hops):
                self._dispatcher.node_down(member.address, crashed=False)
                member.reassign(new)
        for address, assignment in assigned.items():
            roster.enlist(address, assignment)
        roster.changed.set()
        self._act()

    # Frames on their way in

    def _accept(self, frame: Frame, result: Future[Result]) -> None:
        if not self._running:
            result.set_exception(ClusterError("the cluster is closed, so it takes no more frames."))
            return
        job = Job(next(self._numbers), frame, self.compiled, result)
        self._jobs[job.number] = job
        decoded = self._loop.run_in_executor(self._pool, job.decode)
        self._decoding.append((job, decoded))
        decoded.add_done_callback(self._admit_decoded)

    def _admit_decoded(self, _: object) -> None:
        """Frames decode side by side, but enter the pipeline in order."""
        while self._decoding and self._decoding[0][1].done():
            job, decoded = self._decoding.popleft()
            if decoded.exception():
                self._end(job, decoded)
            else:
                self._dispatcher.admit(job.number)
        self._act()

    def _act(self) -> None:
        dispatcher, now = self._dispatcher, time.monotonic()
        for action in dispatcher.decide(now):
            match action:
                case Send(attempt, route):
                    self._send(attempt, route)
                case Abandon(address):
                    self._tell_abandoned(address)
                case GiveUp(frame, crashed):
                    last = self.roster.members[crashed]
                    error = f"nodes crashed three times with this frame in flight, last {last}."
                    self._resolve(self._jobs[frame], error=error)
        self.meter.window_changed(dispatcher.in_flight >= dispatcher.window, time.perf_counter())
        if not dispatcher.in_flight and self._running and not self._rescue and self._is_stuck():
            self._rescue = asyncio.create_task(self._wait_for_route())

    def _send(self, attempt: Attempt, route: Route) -> None:
        self.meter.sent(time.perf_counter())
        job, members = self._jobs[attempt.frame], self.roster.members
        for head, tensor in job.begin_attempt(attempt.number, route, self._dispatcher.oldest):
            if outbox := members[route[head.target]].outbox:
                outbox.send_tensor(head, tensor)
                self.meter.bytes_in += len(tensor.data)

    def _tell_abandoned(self, address: Address) -> None:
        if outbox := self.roster.members[address].outbox:
            attempts = [wire.Attempt(frame=f, number=n) for f, n in self._dispatcher.abandoned]
            abandoned = wire.Abandoned(attempts=attempts, oldest=self._dispatcher.oldest)
            outbox.send(wire.Message(abandoned=abandoned))

    # What nodes report

    def member_changed(self, member: Member) -> None:
        if member.error:
            crashed = member.error.fault is Fault.CLOSED
            self._dispatcher.node_down(member.address, crashed=crashed, now=time.monotonic())
        else:
            self._dispatcher.node_up(member.address)
        if self._running:
            self._journal.member_changed(member)
            self._call_in_spares()
        self.roster.changed.set()
        self._act()
        self._wake_after_pause()

    def received(self, member: Member, item: Tensor | wire.Message) -> None:
        if isinstance(item, Tensor):
            self._collect(item)
        elif item.HasField("failure"):
            self._failed(item.failure)
        elif item.HasField("link_state"):
            self._link_changed(member, Address(item.link_state.address), item.link_state.fault)
        self._act()

    def _link_changed(self, source: Member, target: Address, fault: str) -> None:
        source.link_faults[target] = fault
        if self._running:
            self._journal.link_changed(source, self.roster.members[target], fault)
        (self._dispatcher.link_down if fault else self._dispatcher.link_up)(source.address, target)
        self.roster.changed.set()

    def _failed(self, failure: wire.Failure) -> None:
        attempt = Attempt(failure.attempt.frame, failure.attempt.number)
        if failure.refused:
            self._dispatcher.refused(attempt, time.monotonic())
            self._wake_after_pause()
        elif self._dispatcher.failed(attempt):
            self._resolve(self._jobs[attempt.frame], error=failure.error)

    def _wake_after_pause(self) -> None:
        left = self._dispatcher.paused_until - time.monotonic()
        if left > 0:
            self._loop.call_later(left, self._wake_after_pause)
        else:
            self._act()

    # Results on their way out

    def _collect(self, tensor: Tensor) -> None:
        attempt = Attempt(tensor.head.attempt.frame, tensor.head.attempt.number)
        if not self._dispatcher.is_current(attempt) or not self._jobs[attempt.frame].collect(
            tensor
        ):
            return
        job = self._jobs[attempt.frame]
        self._dispatcher.finished(attempt)
        if self._assembler or job.came_packed:
            assembled = self._loop.run_in_executor(self._pool, job.assemble, self._assembler)
            assembled.add_done_callback(lambda done: self._end(job, done))
        else:
            job.assemble(None)
            self._resolve(job)

    def _end(self, job: Job, work: asyncio.Future[None]) -> None:
        """Finish a frame after work on the pool."""
        error = None if work.cancelled() else work.exception()
        if job.number not in self._jobs:
            return
        if error is None or isinstance(error, FrameError):
            self._resolve(job, error=str(error) if error else None)
        else:
            self._jobs.pop(job.number).future.set_exception(error)

    def _resolve(self, job: Job, error: str | None = None) -> None:
        result = job.result(self._scoring, self._timeline, error)
        if error is None and not job.was_replayed:
            self._pace(result)
        log.debug("Frame %d: %.1f ms by %s", job.number, result.latency_ms, " > ".join(job.route))
        self.meter.record(result, time.perf_counter())
        self._jobs.pop(job.number).future.set_result(result)

    def _pace(self, result: Result) -> None:
        dispatcher, pacer, router = self._dispatcher, self._pacer, self._dispatcher.router
        in_flight, pacer.is_live = dispatcher.in_flight + 1, self.is_live
        if pacer.record(result.hops, result.sent_s * 1000, result.latency_ms, in_flight):
            if not self._window_is_fixed:
                dispatcher.set_full_window(pacer.window)
            if dispatcher.full_window > 1:  # Or no frame can hold up another.
                router.limits = pacer.speeds.limits(router.placement, self.places)

    # When no route is left

    def _can_do_without_the_missing(self) -> bool:
        self._call_in_spares()
        return self._has_route()

    def _call_in_spares(self) -> None:
        router, members = self._dispatcher.router, self.roster.members
        down = {address for address, member in members.items() if member.error}
        placement = with_spares(router.placement, self._config.spares, down)
        if placement == router.placement:
            return
        router.placement = placement
        for address, assignment in assignments(self.compiled, placement, self._config).items():
            if assignment.parts != members[address].assignment.parts:
                self._dispatcher.node_down(address, crashed=False)
                members[address].reassign(assignment)
                log.warning("The spare %s steps in", members[address])

    def _has_route(self) -> bool:
        return self._dispatcher.router.find() is not None

    def _is_stuck(self) -> bool:
        return self._dispatcher.has_waiting and not self._has_route()

    async def _wait_for_route(self) -> None:
        try:
            await self.roster.wait_until(lambda _: not self._is_stuck())
        except Exception as error:
            self._fail_all(error)
        finally:
            self._rescue = None

    def _fail_all(self, error: Exception) -> None:
        self._dispatcher.drop_all()
        while self._decoding:
            self._decoding.pop()[1].cancel()
        jobs, self._jobs = self._jobs, {}
        for job in jobs.values():
            job.future.set_exception(error)
