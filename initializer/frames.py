"""A pipeline's frames, from their acceptance to their results, whichever deployments they pass.

The rules are in schedule/traffic.py. This gives them threads, a clock, meters and futures.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import count
from typing import TypeVarTuple

from ..core.values import Address
from ..errors import ClusterError, FrameError, own_fault
from ..results.result import Result
from ..sources.frame import Frame
from .active import ActiveDeployment
from .inputs import DECODERS
from .job import Job
from .meter import Meter
from .schedule.dispatcher import Dispatcher
from .schedule.traffic import Traffic

log = logging.getLogger(__name__)

Ts = TypeVarTuple("Ts")


class Frames:
    def __init__(
        self,
        activate: Callable[["Frames"], ActiveDeployment],
        when_stuck: Callable[[], None],
        window: int | None,
        first_frame: int,
    ) -> None:
        self.active = activate(self)
        """The one that frames are sent to."""
        self.dispatcher = Dispatcher(self.active.router, self.active.first_window)
        self.traffic = Traffic(self.active, self.dispatcher, self)
        self.meter = Meter(warm_up=self.active.first_window)
        self.is_live = False
        self._when_stuck = when_stuck
        self._fixed_window = window
        self._loop = asyncio.get_running_loop()
        self._pool = ThreadPoolExecutor(DECODERS, "decode")
        self._numbers = count(first_frame)
        self._jobs: dict[int, Job] = {}
        self._draining: dict[ActiveDeployment, asyncio.Event] = {}
        self._sent_to: dict[int, ActiveDeployment] = {}
        self._decoding: deque[tuple[Job, asyncio.Future[None]]] = deque()

    @property
    def capacity(self) -> int:
        pacer, fixed = self.active.pacer, self._fixed_window
        if self.is_live:
            return self.dispatcher.window
        return (2 * fixed if fixed else pacer.most + pacer.overtakers) + DECODERS

    def handle(self, event: Callable[[*Ts], object], *arguments: *Ts) -> None:
        """Every event passes here, and is then acted on.

        After a bug, nobody knows where the frames are. They all fail, so that no caller waits for
        ever, and no node is blamed.
        """
        try:
            event(*arguments)
            self._act()
        except Exception as error:
            log.exception("The frames in flight are given up")
            self.fail_all(ClusterError(own_fault(error)))

    def switch(self, active: ActiveDeployment) -> None:
        self.active.is_serving, active.is_serving = False, True
        self.active.meter.window_changed(False, time.perf_counter())
        self.active = active
        self.handle(self.traffic.switch, active, active.first_window)

    async def drain(self, earlier: ActiveDeployment) -> None:
        """Until it has no frames in flight."""
        drained = asyncio.Event()
        self.handle(self._draining.setdefault, earlier, drained)
        try:
            await drained.wait()
        finally:
            del self._draining[earlier]

    def fail_all(self, error: Exception) -> None:
        self.traffic.drop_all()
        while self._decoding:
            self._decoding.pop()[1].cancel()
        jobs, self._jobs, self._sent_to = self._jobs, {}, {}
        for job in jobs.values():
            job.future.set_exception(error)
        for drained in self._draining.values():
            drained.set()

    def close(self, error: Exception) -> None:
        self.fail_all(error)
        self._pool.shutdown(wait=False, cancel_futures=True)

    def accept(self, frame: Frame, result: Future[Result]) -> None:
        job = Job(next(self._numbers), frame, self.active.compiled, result)
        decoded = self._loop.run_in_executor(self._pool, job.decode)
        self._jobs[job.number] = job
        self._decoding.append((job, decoded))
        decoded.add_done_callback(lambda _: self.handle(self._admit_decoded))

    # What the traffic reports

    def sent(self, frame: int, size: int) -> None:
        now = time.perf_counter()
        self._sent_to[frame] = self.active
        self._jobs[frame].sent(self.active.deployment, now)
        self.meter.sent(size, now)
        self.active.meter.sent(size, now)

    def finished(self, frame: int) -> None:
        job, assembler = self._jobs[frame], self._sent_to[frame].assembler
        if assembler or job.came_packed:
            assembled = self._loop.run_in_executor(self._pool, job.assemble, assembler)
            assembled.add_done_callback(lambda done: self.handle(self._end, job, done))
        else:
            job.assemble(None)
            self._resolve(job)

    def failed(self, frame: int, error: str) -> None:
        self._resolve(self._jobs[frame], error)

    def given_up(self, frame: int, crashed: Address) -> None:
        last = self.active.peers.get(crashed, crashed)
        error = f"nodes crashed three times with this frame in flight, last {last}."
        self._resolve(self._jobs[frame], error, nodes_crashed=True)

    def wake_at(self, time: float) -> None:
        self._loop.call_at(time, self.handle, self.traffic.wake)

    def _act(self) -> None:
        dispatcher = self.dispatcher
        self.traffic.act(self._loop.time())
        is_full, now = dispatcher.in_flight >= dispatcher.window, time.perf_counter()
        for meter in (self.meter, self.active.meter):
            meter.window_changed(is_full, now)
        for earlier, drained in self._draining.items():
            if not dispatcher.in_flight_by(earlier.router):
                drained.set()
        if not dispatcher.in_flight and self.traffic.is_stuck:
            self._when_stuck()

    def _admit_decoded(self) -> None:
        """Frames decode side by side, but enter the pipeline in order."""
        while self._decoding and self._decoding[0][1].done():
            job, decoded = self._decoding.popleft()
            if decoded.exception():
                self._end(job, decoded)
            else:
                self.traffic.admit(job.number, job.flight)

    def _end(self, job: Job, work: asyncio.Future[None]) -> None:
        """Finish a frame after work on the pool."""
        error = None if work.cancelled() else work.exception()
        if job.number not in self._jobs:
            return
        if error is None or isinstance(error, FrameError):
            self._resolve(job, error=str(error) if error else None)
        else:
            self._sent_to.pop(job.number, None)
            self._jobs.pop(job.number).future.set_exception(error)

    def _resolve(self, job: Job, error: str | None = None, *, nodes_crashed: bool = False) -> None:
        active = self._sent_to.pop(job.number, self.active)
        result = job.result(active.scoring, active.timeline, error)
        if nodes_crashed:
            result = replace(result, nodes_crashed=True)
        if error is None and not job.was_replayed and active is self.active:
            self._pace(result)
        route = " > ".join(job.flight.route)
        log.debug("Frame %d: %.1f ms by %s", job.number, result.latency_ms, route)
        for meter in (self.meter, active.meter):
            meter.record(result, time.perf_counter())
        self._jobs.pop(job.number).future.set_result(result)

    def _pace(self, result: Result) -> None:
        dispatcher, pacer, router = self.dispatcher, self.active.pacer, self.active.router
        in_flight, pacer.is_live = dispatcher.in_flight + 1, self.is_live
        if pacer.record(result.hops, result.sent_s * 1000, result.latency_ms, in_flight):
            if not self._fixed_window:
                dispatcher.set_full_window(pacer.window)
            if dispatcher.full_window > 1:  # Or no frame can hold up another.
                router.limits = pacer.speeds.limits(router.placement, self.capacity)
                router.times = pacer.speeds.unequal(router.placement)
        elif pacer.is_new and dispatcher.full_window > 1:
            router.times = pacer.speeds.unequal(router.placement)
