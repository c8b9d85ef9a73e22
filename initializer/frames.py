"""A pipeline's frames, from their acceptance to their results, whichever crews they pass.

The dispatcher decides; this carries its decisions out and tells it what happened.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import count

from ..core.values import Address, Attempt, Route
from ..errors import FrameError
from ..proto import wire_pb2 as wire
from ..proto.framing import Encoded, Tensor
from ..proto.outbox import Outbox
from ..results.result import Result
from ..sources.frame import Frame
from .active import ActiveDeployment
from .inputs import DECODERS
from .job import Job
from .meter import Meter
from .schedule.dispatcher import Abandon, Dispatcher, GiveUp, Send

log = logging.getLogger(__name__)


class Traffic:
    def __init__(
        self,
        activate: Callable[["Traffic"], ActiveDeployment],
        when_stuck: Callable[[], None],
        window: int | None,
        first_frame: int,
    ) -> None:
        self.active = activate(self)
        """The one that frames are sent to."""
        self.dispatcher = Dispatcher(self.active.router, self.active.first_window)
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

    @property
    def is_stuck(self) -> bool:
        return self.dispatcher.has_waiting and not self.active.has_route

    def hand_to(self, active: ActiveDeployment) -> None:
        """All that is sent from now on goes to it, replays too."""
        self.active.is_serving, active.is_serving = False, True
        self.active.meter.window_changed(False, time.perf_counter())
        self.active = active
        self.dispatcher.switch(active.router, active.first_window)
        self.act()

    async def drain(self, relieved: ActiveDeployment) -> None:
        """Until it has no frames in flight."""
        self._draining[relieved] = drained = asyncio.Event()
        try:
            self.act()
            await drained.wait()
        finally:
            del self._draining[relieved]

    def fail_all(self, error: Exception) -> None:
        self.dispatcher.drop_all()
        while self._decoding:
            self._decoding.pop()[1].cancel()
        jobs, self._jobs, self._sent_to = self._jobs, {}, {}
        for job in jobs.values():
            job.future.set_exception(error)

    def close(self, error: Exception) -> None:
        self.fail_all(error)
        self._pool.shutdown(wait=False, cancel_futures=True)

    # Frames on their way in

    def accept(self, frame: Frame, result: Future[Result]) -> None:
        job = Job(next(self._numbers), frame, self.active.compiled, result)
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
                self.dispatcher.admit(job.number)
        self.act()

    def act(self) -> None:
        dispatcher = self.dispatcher
        for action in dispatcher.decide(time.monotonic()):
            match action:
                case Send(attempt, route):
                    self._send(attempt, route)
                case Abandon(address):
                    self._tell_abandoned(address)
                case GiveUp(frame, crashed):
                    last = self.active.group.nodes.get(crashed, crashed)
                    error = f"nodes crashed three times with this frame in flight, last {last}."
                    self._resolve(self._jobs[frame], error, nodes_crashed=True)
        is_full, now = dispatcher.in_flight >= dispatcher.window, time.perf_counter()
        for meter in (self.meter, self.active.meter):
            meter.window_changed(is_full, now)
        for active, drained in self._draining.items():
            if not dispatcher.in_flight_by(active.router):
                drained.set()
        if not dispatcher.in_flight and self.is_stuck:
            self._when_stuck()

    def wake_after_pause(self) -> None:
        left = self.dispatcher.paused_until - time.monotonic()
        if left > 0:
            self._loop.call_later(left, self.wake_after_pause)
        else:
            self.act()

    def _send(self, attempt: Attempt, route: Route) -> None:
        job, active, now = self._jobs[attempt.frame], self.active, time.perf_counter()
        self.meter.sent(now)
        active.meter.sent(now)
        self._sent_to[job.number] = active
        job.move_to(active.compiled)
        leaving: dict[Outbox, list[tuple[wire.TensorHead, Encoded]]] = {}
        for head, tensor in job.begin_attempt(attempt.number, route, self.dispatcher.oldest):
            if outbox := active.group.nodes[route[head.target]].outbox:
                leaving.setdefault(outbox, []).append((head, tensor))
                self.meter.bytes_in += len(tensor.data)
                active.meter.bytes_in += len(tensor.data)
        for outbox, tensors in leaving.items():
            outbox.send_tensors(tensors)

    def _tell_abandoned(self, address: Address) -> None:
        attempts = [wire.Attempt(frame=f, number=n) for f, n in self.dispatcher.abandoned]
        abandoned = wire.Abandoned(attempts=attempts, oldest=self.dispatcher.oldest)
        for active in (self.active, *self._draining):
            if (node := active.group.nodes.get(address)) and node.outbox:
                node.outbox.send(wire.Message(abandoned=abandoned))

    # Results on their way out

    def collect(self, tensor: Tensor) -> None:
        attempt = Attempt(tensor.head.attempt.frame, tensor.head.attempt.number)
        if not self.dispatcher.is_current(attempt):
            return
        job, active = self._jobs[attempt.frame], self._sent_to[attempt.frame]
        if not job.collect(tensor):
            return
        self.dispatcher.finished(attempt)
        if active.assembler or job.came_packed:
            assembled = self._loop.run_in_executor(self._pool, job.assemble, active.assembler)
            assembled.add_done_callback(lambda done: self._end(job, done))
        else:
            job.assemble(None)
            self._resolve(job)

    def failed(self, failure: wire.Failure) -> None:
        attempt = Attempt(failure.attempt.frame, failure.attempt.number)
        if failure.refused:
            self.dispatcher.refused(attempt, time.monotonic())
            self.wake_after_pause()
        elif self.dispatcher.failed(attempt):
            self._resolve(self._jobs[attempt.frame], failure.error)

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
        log.debug("Frame %d: %.1f ms by %s", job.number, result.latency_ms, " > ".join(job.route))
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
