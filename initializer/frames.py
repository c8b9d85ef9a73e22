"""A pipeline's frames, from their acceptance to their results, whichever deployments they pass.

The rules are in schedule/traffic.py. This gives them threads and futures.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import count

from ..core.values import Address
from ..errors import FrameError
from ..results.result import Result
from ..sources.frame import Frame
from .active import ActiveDeployment
from .flow import Flow
from .inputs import DECODERS
from .job import Job
from .schedule.traffic import FrameTraffic

log = logging.getLogger(__name__)


class Frames(Flow):
    def __init__(
        self,
        activate: Callable[[Flow], ActiveDeployment],
        when_stuck: Callable[[], None],
        window: int | None,
        first_frame: int,
    ) -> None:
        super().__init__(activate, when_stuck)
        self._traffic = FrameTraffic(self.active, self.dispatcher, self)
        self._fixed_window = window
        self._pool = ThreadPoolExecutor(DECODERS, "decode")
        self._numbers = count(first_frame)
        self._jobs: dict[int, Job] = {}
        self._sent_to: dict[int, ActiveDeployment] = {}
        self._decoding: deque[tuple[Job, asyncio.Future[None]]] = deque()

    @property
    def traffic(self) -> FrameTraffic:
        return self._traffic

    @property
    def capacity(self) -> int:
        pacer, fixed = self.active.pacer, self._fixed_window
        if self.is_live:
            return self.dispatcher.window
        return (2 * fixed if fixed else pacer.most + pacer.overtakers) + DECODERS

    def fail_all(self, error: Exception) -> None:
        super().fail_all(error)
        while self._decoding:
            self._decoding.pop()[1].cancel()
        jobs, self._jobs, self._sent_to = self._jobs, {}, {}
        for job in jobs.values():
            job.future.set_exception(error)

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
        self._sent_to[frame] = self.active
        self._jobs[frame].sent(self.active.deployment, time.perf_counter())
        super().sent(frame, size)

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
