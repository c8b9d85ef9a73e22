"""The process's one event loop, for callers that block. grpc.aio misbehaves with a second one."""

import asyncio
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

from .waiting import result_of

T = TypeVar("T")

_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    """Wait for a coroutine. Interrupting the caller cancels it."""
    future = asyncio.run_coroutine_threadsafe(coroutine, _shared_loop())
    try:
        return result_of(future)
    finally:
        future.cancel()


def _shared_loop() -> asyncio.AbstractEventLoop:
    global _loop
    with _lock:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            threading.Thread(target=_loop.run_forever, name="layerline", daemon=True).start()
        return _loop
