"""The threads that run slices and chores, so that receiving and sending go on meanwhile.

A step on the event loop saves two hand-offs, but a long one would stop heartbeats.
"""

import asyncio
import math
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from .run import run_steps
from .schedule.batches import Batches, StepTimes, enqueue
from .schedule.step import Step

_CHORE_THREADS = 8


def chore_pool() -> ThreadPoolExecutor:
    """For files, loading and name look-ups. Its threads start now, so that a node grows none."""
    pool = ThreadPoolExecutor(_CHORE_THREADS, "chore")
    all_started = threading.Barrier(_CHORE_THREADS)
    for _ in range(_CHORE_THREADS):
        pool.submit(all_started.wait)
    return pool


class Worker:
    """A thread for each of the lanes that schedule/batches.py describes."""

    def __init__(self) -> None:
        self.times = StepTimes()
        self._callbacks: dict[Step, Callable[[Step], None]] = {}
        self._main, self._express = (_Lane(self._finish, self.times) for _ in range(2))

    def submit(self, step: Step, done: Callable[[Step], None]) -> None:
        """`done` is called on the event loop, perhaps before this returns."""
        is_idle = not self._callbacks
        self._callbacks[step] = done
        if is_idle and self.times.is_brief(step):
            run_steps([step])
            self._finish([step])
        else:
            (self._express if self.times.is_express(step) else self._main).arrivals.put(step)

    async def stop(self) -> None:
        """A process that ends while a thread is inside ONNX Runtime aborts."""
        await asyncio.gather(self._main.stop(), self._express.stop())

    def _finish(self, steps: list[Step]) -> None:
        for step in steps:
            self.times.record(step)
            try:
                self._callbacks[step](step)
            finally:  # Only now, or a chain of brief steps would nest without limit.
                del self._callbacks[step]


class _Lane:
    def __init__(self, finish: Callable[[list[Step]], None], times: StepTimes) -> None:
        self.arrivals: queue.SimpleQueue[Step | None] = queue.SimpleQueue()
        self._finish = finish
        self._times = times
        self._loop = asyncio.get_running_loop()
        self._batches: Batches[Step] = Batches()
        self._thread = threading.Thread(target=self._work, name="worker", daemon=True)
        self._thread.start()

    async def stop(self) -> None:
        self.arrivals.put(None)
        await asyncio.to_thread(self._thread.join)

    def _work(self) -> None:
        while self._take_arrivals():
            if steps := self._batches.take(time.perf_counter()):
                run_steps(steps)
                self._loop.call_soon_threadsafe(self._finish, steps)
            del steps  # Or an idle node would keep their outputs.

    def _take_arrivals(self) -> bool:
        """Waits for one, unless a batch is due first. False if the worker is to stop."""
        wait = max(self._batches.next_due - time.perf_counter(), 0)
        try:
            step = self.arrivals.get(timeout=None if wait == math.inf else wait)
        except queue.Empty:
            return True
        while step:
            enqueue(step, self._batches, self._times)
            if self.arrivals.empty():
                return True
            step = self.arrivals.get()
        return False
