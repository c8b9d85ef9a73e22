"""Feeding a pipeline from an iterable, and giving its results back in order."""

import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import TypeVar

from .waiting import next_in, result_of

T = TypeVar("T")
R = TypeVar("R")


def in_order(
    items: Iterable[T], submit: Callable[[T], Future[R]], places: int
) -> Generator[R, None, None]:
    """Submit each item, with at most `places` results unread at a time.

    An item is taken only once its result has a place, so a live source is asked as late as can
    be and a slow reader holds up nothing but new frames. Items are taken on a thread of their
    own, so that a result never waits for a slow source's next frame.
    """
    free = threading.Semaphore(places)
    futures: SimpleQueue[Future[R] | BaseException | None] = SimpleQueue()
    reader_left = threading.Event()

    def feed() -> None:
        try:
            free.acquire()
            for item in items:
                if reader_left.is_set():
                    return
                futures.put(submit(item))
                free.acquire()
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
            free.release()
    finally:
        reader_left.set()
        free.release()
