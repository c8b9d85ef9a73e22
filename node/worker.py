"""The threads that run slices and chores, so that receiving and sending go on meanwhile."""

import asyncio
import math
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakKeyDictionary

from ..engine.base import Engine
from .schedule.batches import Batches
from .step import Step

_CHORE_THREADS = 8
_SHORTER_BY = 5
_WORTH_OVERTAKING_MS = 100


def chore_pool() -> ThreadPoolExecutor:
    """For files, loading and name look-ups. Its threads start now, so that a node grows none."""
    pool, all_started = (
        ThreadPoolExecutor(_CHORE_THREADS, "chore"),
        threading.Barrier(_CHORE_THREADS),
    )
    for _ in range(_CHORE_THREADS):
        pool.submit(all_started.wait)
    return pool


class Worker:
    """Runs one step or batch at a time, since each uses all of the node's threads.

    Only short steps may overtake a long one. Other nodes wait for a shard's few milliseconds,
    which must not queue behind seconds of convolutions.
    """

    def __init__(self) -> None:
        self._times_ms: WeakKeyDictionary[Engine, float] = WeakKeyDictionary()
        self._main, self._express = _Lane(self._finish), _Lane(self._finish)

    def submit(self, step: Step) -> None:
        """Its `finish` is called afterwards, on the event loop."""
        time_ms = self._times_ms.get(step.part.runner.engine, math.inf)
        longest_ms = max(self._times_ms.values(), default=0)
        is_short = longest_ms > max(_SHORTER_BY * time_ms, _WORTH_OVERTAKING_MS)
        (self._express if is_short else self._main).submit(step)

    async def stop(self) -> None:
        """A process that ends while a thread is inside ONNX Runtime aborts."""
        await asyncio.gather(self._main.stop(), self._express.stop())

    def _finish(self, steps: list[Step]) -> None:
        for step in steps:
            if step.hop.compute_ms:
                self._times_ms[step.part.runner.engine] = step.hop.compute_ms
            step.finish()


class _Lane:
    def __init__(self, finish: Callable[[list[Step]], None]) -> None:
        self._finish = finish
        self._loop = asyncio.get_running_loop()
        self._arrivals: queue.SimpleQueue[Step | None] = queue.SimpleQueue()
        self._batches: Batches[Step] = Batches()
        self._thread = threading.Thread(target=self._work, name="worker", daemon=True)
        self._thread.start()

    def submit(self, step: Step) -> None:
        self._arrivals.put(step)

    async def stop(self) -> None:
        self._arrivals.put(None)
        await asyncio.to_thread(self._thread.join)

    def _work(self) -> None:
        while self._take_arrivals():
            if steps := self._batches.take(time.perf_counter()):
                Step.run_together(steps)
                self._loop.call_soon_threadsafe(self._finish, steps)
            del steps  # Or the last ones would keep their slice loaded.

    def _take_arrivals(self) -> bool:
        """Waits for one, unless a batch is due first. False if the worker is to stop."""
        wait = max(self._batches.next_due - time.perf_counter(), 0)
        try:
            step = self._arrivals.get(timeout=None if wait == math.inf else wait)
        except queue.Empty:
            return True
        while step:
            spec, place = step.part.spec, (step.key.pipeline, step.key.attempt.frame)
            if spec.batch_size > 1:
                due = step.hop.arrived_s + spec.batch_wait_ms / 1000
                self._batches.add(step, step.kind, spec.batch_size, due, *place)
            else:
                self._batches.add(step, None, 1, -math.inf, *place)
            if self._arrivals.empty():
                return True
            step = self._arrivals.get()
        return False
