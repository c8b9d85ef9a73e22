"""Blocking in a way that Ctrl-C can interrupt. On Windows, a wait without a timeout cannot be."""

from concurrent.futures import Future, wait
from queue import Empty, SimpleQueue
from typing import TypeVar

T = TypeVar("T")

_STEP_S = 0.25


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
