"""Feeding a pipeline from an iterable, and giving its results back in order."""

import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import TypeVar

from .blocking import next_in, result_of

T = TypeVar("T")
R = TypeVar("R")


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
