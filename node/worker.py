"""The thread that runs slices, so that receiving and sending go on meanwhile."""

import asyncio
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol


class Job(Protocol):
    def run(self) -> None:
        """On the worker's thread. Must not raise."""

    def finish(self) -> None:
        """Afterwards, on the event loop."""


class Worker:
    """Runs one job at a time, since each uses all of the node's threads."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self.submit: Callable[[Job], None] = self._jobs.put
        threading.Thread(target=self._work, name="worker", daemon=True).start()

    def _work(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            while True:
                self._run(self._jobs.get())

    def _run(self, job: Job) -> None:
        job.run()
        self._loop.call_soon_threadsafe(job.finish)
