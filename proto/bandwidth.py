"""Timing a link by sending bytes over it."""

import asyncio
import time
from typing import NamedTuple

from . import wire_pb2 as wire
from .channels import Stub

LARGEST_LOAD = 1_000_000

_FIRST_LOAD = 16_000
_LONG_CALL_S = 0.04
_CALLS_AT_ONCE = 3
"""So that the link is not idle while an answer is on its way."""

_SECONDS = 0.25
_TIMEOUT_S = 60.0
_EMPTY_CALLS = 30


class Gauged(NamedTuple):
    megabits: float
    their_cpu_ms: float
    our_cpu_ms: float
    """These two are for each megabyte, or for each call if the calls were empty."""


def answer(load: wire.Load) -> wire.Load:
    return wire.Load(data=bytes(min(load.wanted, LARGEST_LOAD)), cpu_s=time.process_time())


async def gauge(stub: Stub, *, fetch: bool) -> Gauged:
    """The way there; or with `fetch`, the way back."""

    async def carry(size: int) -> float:
        started = time.perf_counter()
        load = wire.Load(wanted=size) if fetch else wire.Load(data=bytes(size))
        await stub.carry(load, timeout=_TIMEOUT_S)
        return time.perf_counter() - started

    async def keep_carrying() -> int:
        calls = 0
        while not calls or time.perf_counter() < started + _SECONDS:
            await carry(size)
            calls += 1
        return calls

    size = _FIRST_LOAD
    await carry(0)
    while size < LARGEST_LOAD and min(await carry(size), await carry(size)) < _LONG_CALL_S:
        size = min(4 * size, LARGEST_LOAD)
    theirs, ours, started = await _cpu_s(stub), time.process_time(), time.perf_counter()
    calls = await asyncio.gather(*(keep_carrying() for _ in range(_CALLS_AT_ONCE)))
    megabytes, seconds = sum(calls) * size / 1e6, time.perf_counter() - started
    ours, theirs = time.process_time() - ours, await _cpu_s(stub) - theirs
    return Gauged(8 * megabytes / seconds, 1000 * theirs / megabytes, 1000 * ours / megabytes)


async def gauge_calls(stub: Stub) -> Gauged:
    theirs, ours = await _cpu_s(stub), time.process_time()
    for _ in range(_EMPTY_CALLS - 1):
        await _cpu_s(stub)
    theirs, ours = await _cpu_s(stub) - theirs, time.process_time() - ours
    return Gauged(0, 1000 * theirs / _EMPTY_CALLS, 1000 * ours / _EMPTY_CALLS)


async def _cpu_s(stub: Stub) -> float:
    reply: wire.Load = await stub.carry(wire.Load(), timeout=_TIMEOUT_S)
    return reply.cpu_s
