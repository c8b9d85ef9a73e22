"""Measuring nodes. They compute all at once, as in a run; their links are timed in turns."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from statistics import median
from typing import NamedTuple, TypeVar

import grpc

from ...core.values import Address
from ...errors import ClusterError
from ...planner.estimates import LEAN_FACTOR
from ...planner.facts import Machine
from ...proto import wire_pb2 as wire
from ...proto.bandwidth import Gauged, gauge, gauge_calls
from ...proto.channels import open_stub, resolve
from ...proto.faults import LinkError
from ...proto.keys import Key
from .subject import Subject
from .trials import ModelTrials

T = TypeVar("T")

_TOO_SLOW_TO_WAIT_FOR = 6
"""Against the usual node. Its times are then scaled from another's."""

_CALLS_FOR_A_MESSAGE = 1.0
"""Sending or receiving a tensor takes about as much of a processor as an empty call."""

_GAUGING_TIMEOUT_S = 60.0


class Candidate(NamedTuple):
    settings: wire.Assignment
    room: int
    is_gpu: bool


class Measurements(NamedTuple):
    machines: dict[Address, Machine]
    """Without their memory."""
    initializer: Machine
    guessed: list[Address]
    """The nodes that could time nothing."""


class _Link(NamedTuple):
    round_trip_ms: float
    calls: Gauged
    there: Gauged
    back: Gauged

    @property
    def megabits(self) -> float:
        return min(self.there.megabits, self.back.megabits)

    def megabyte_ms(self, pace: float) -> float:
        """The mean of sending and receiving, on a node that is at work.

        Receiving costs more, as packets wake the node. One that is rationed sleeps through most.
        """
        sending = self.back.their_cpu_ms
        return sending * pace + max(self.there.their_cpu_ms - sending, 0) / 2


async def measure(
    candidates: Mapping[Address, Candidate], trials: ModelTrials, key: Key | None
) -> Measurements:
    async with AsyncExitStack() as channels:
        subjects = []
        for address, candidate in candidates.items():
            async with _blaming(address):
                stub = await channels.enter_async_context(open_stub(await resolve(address), key))
            subjects.append(Subject(address, stub, *candidate))
        links = [(await _each([subject], _link))[0] for subject in subjects]
        own, rates = await _own_link(subjects, links), await _rates(subjects, links)
        await _each(subjects, Subject.time_stock_graphs)
        times = await _layer_times(subjects, trials)
    machines = {
        subject.address: Machine(
            megabits=rate,
            layers_ms=times[subject.address][0],
            lean_ms=times[subject.address][1],
            round_trip_ms=link.round_trip_ms,
            message_ms=_CALLS_FOR_A_MESSAGE * link.calls.their_cpu_ms * subject.pace,
            megabyte_ms=link.megabyte_ms(subject.pace),
            codecs=subject.codecs,
            batched_dense=subject.batched_dense,
            batched_other=subject.batched_other,
        )
        for subject, link, rate in zip(subjects, links, rates, strict=True)
    }
    guessed = [subject.address for subject in subjects if not subject.convolution_ms]
    return Measurements(machines, own, guessed)


async def _link(subject: Subject) -> _Link:
    stub = subject.stub
    _, round_trip_ms = await stub.timed_describe()
    there, back = await gauge(stub, fetch=False), await gauge(stub, fetch=True)
    return _Link(round_trip_ms, await gauge_calls(stub), there, back)


async def _own_link(subjects: Sequence[Subject], links: Sequence[_Link]) -> Machine:
    """It is at least as fast as all that it can send at once."""
    at_once = await _each(subjects, lambda subject: gauge(subject.stub, fetch=False))
    quickest = max(links, key=lambda link: link.megabits)
    return Machine(
        megabits=max(sum(each.megabits for each in at_once), quickest.megabits),
        message_ms=_CALLS_FOR_A_MESSAGE * median(link.calls.our_cpu_ms for link in links),
        megabyte_ms=quickest.there.our_cpu_ms,
    )


async def _rates(subjects: Sequence[Subject], links: Sequence[_Link]) -> list[float]:
    """Where the initializer's link may have been the slower one, nodes are timed in pairs too."""
    rates = [link.megabits for link in links]
    doubtful = [n for n, rate in enumerate(rates) if rate > 0.7 * max(rates)]

    async def between(one: int, other: int) -> None:
        async with _blaming(subjects[one].address):
            target = wire.Target(address=subjects[other].address)
            rate = await subjects[one].stub.gauge(target, timeout=_GAUGING_TIMEOUT_S)
        rates[one], rates[other] = (max(rates[n], rate.megabits) for n in (one, other))

    await asyncio.gather(*map(between, doubtful[::2], doubtful[1::2]))
    if len(doubtful) > 1 and len(doubtful) % 2:
        await between(doubtful[-1], doubtful[0])
    return rates


async def _layer_times(
    subjects: Sequence[Subject], trials: ModelTrials
) -> dict[Address, tuple[tuple[float, ...], tuple[float, ...]]]:
    """At ease, and lean."""
    chain = trials.chain

    async def both_ways(subject: Subject) -> tuple[tuple[float, ...], tuple[float, ...]]:
        is_tight = trials.whole.fast > subject.room
        if any(layer.reuse == 1 for layer in chain.layers):
            await subject.time_dense_layers(is_tight)
        fast = await subject.time_model(trials, lean=False)
        if is_tight:
            return fast, await subject.time_model(trials, lean=True)
        return fast, tuple(LEAN_FACTOR * time for time in fast)

    usual = median(subject.convolution_ms for subject in subjects)
    timed = [each for each in subjects if each.convolution_ms <= _TOO_SLOW_TO_WAIT_FOR * usual]
    times = dict(zip((each.address for each in timed), await _each(timed, both_ways), strict=True))
    like = max(timed, key=lambda subject: subject.convolution_ms)
    for subject in subjects:
        factor = subject.convolution_ms / (like.convolution_ms or 1)
        fast, lean = (tuple(factor * time for time in each) for each in times[like.address])
        times.setdefault(subject.address, (fast, lean))
    return times


async def _each(subjects: Sequence[Subject], work: Callable[[Subject], Awaitable[T]]) -> list[T]:
    async def one(subject: Subject) -> T:
        async with _blaming(subject.address):
            return await work(subject)

    tasks = [asyncio.create_task(one(subject)) for subject in subjects]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


@asynccontextmanager
async def _blaming(address: Address) -> AsyncIterator[None]:
    try:
        yield
    except (grpc.aio.AioRpcError, LinkError):
        raise ClusterError(
            f"{address} stopped answering while it was measured. `layerline status` checks it."
        ) from None
