"""For callers that block: the process's one event loop, interruptible waits, results in order.

grpc.aio misbehaves with a second loop. On Windows, a wait with no timeout cannot be interrupted.
"""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Generator, Iterable
from concurrent.futures import Future, wait
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_STEP_S = 0.25

_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None
R = TypeVar("R")


def result_of(future: Future[T]) -> T:
    while not future.done():
        wait([future], _STEP_S)
    return future.result()


def next_in(queue: SimpleQueue[T]) -> T:
    while True:
        try:
            return queue.get(timeout=_STEP_S)
        except Empty:
            continue


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    """Wait for a coroutine. Interrupting the caller cancels it."""
    future = asyncio.run_coroutine_threadsafe(coroutine, _shared_loop())
    try:
        return result_of(future)
    finally:
        future.cancel()


async def on_a_thread(work: Callable[[], T]) -> T:
    """Not a pool's, which a process waits for as it ends: the work may take minutes."""
    done: Future[T] = Future()
    done.set_running_or_notify_cancel()

    def finish() -> None:
        try:
            done.set_result(work())
        except Exception as error:
            done.set_exception(error)

    threading.Thread(target=finish, name="long work", daemon=True).start()
    return await asyncio.wrap_future(done)


def _shared_loop() -> asyncio.AbstractEventLoop:
    global _loop
    with _lock:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            threading.Thread(target=_loop.run_forever, name="layerline", daemon=True).start()
        return _loop


def in_order(
    items: Iterable[T], submit: Callable[[T], Future[R]], capacity: Callable[[], int]
) -> Generator[R, None, None]:
    """Submit each item, with at most `capacity()` results unread at a time.

    An item is taken only once its result has a place, so a live source is asked as late as can
    be and a slow reader holds up nothing but new frames. Items are taken on a thread of their
    own, so that a result never waits for a slow source's next frame.
    """
    futures: SimpleQueue[Future[R] | BaseException | None] = SimpleQueue()
    reads: SimpleQueue[int] = SimpleQueue()
    reader_left = threading.Event()

    def feed() -> None:
        try:
            unread = 0
            for item in items:
                if reader_left.is_set():
                    return
                futures.put(submit(item))
                unread += 1
                while unread >= capacity() and not reader_left.is_set():
                    unread -= reads.get()
                while not reads.empty():
                    unread -= reads.get()
                if reader_left.is_set():
                    return
            futures.put(None)
        except BaseException as error:
            futures.put(error)

    threading.Thread(target=feed, name="feed", daemon=True).start()
    try:
        while (future := next_in(futures)) is not None:
            if isinstance(future, BaseException):
                raise future
            yield result_of(future)
            reads.put(1)
    finally:
        reader_left.set()
        reads.put(0)
