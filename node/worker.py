"""The threads that run slices and chores, so that receiving and sending go on meanwhile."""

import asyncio
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

_CHORE_THREADS = 8


def chore_pool() -> ThreadPoolExecutor:
    """For files, loading and name look-ups. Its threads start now, so that a node grows none."""
    pool, all_started = (
        ThreadPoolExecutor(_CHORE_THREADS, "chore"),
        threading.Barrier(_CHORE_THREADS),
    )
    for _ in range(_CHORE_THREADS):
        pool.submit(all_started.wait)
    return pool


class Job(Protocol):
    def run(self) -> None:
        """On the worker's thread. Must not raise."""

    def finish(self) -> None:
        """Afterwards, on the event loop."""


class Worker:
    """Runs one job at a time, since each uses all of the node's threads."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="worker", daemon=True)
        self._thread.start()

    def submit(self, job: Job) -> None:
        self._jobs.put(job)

    async def stop(self) -> None:
        """A process that ends while a thread is inside ONNX Runtime aborts."""
        self._jobs.put(None)
        await asyncio.to_thread(self._thread.join)

    def _work(self) -> None:
        while job := self._jobs.get():
            job.run()
            self._loop.call_soon_threadsafe(job.finish)
            del job  # Or the last job would keep its slice loaded.
