"""Measuring nodes. They compute all at once, as in a run; their links are timed in turns."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple, NoReturn, TypeAlias, TypeVar

import grpc

from ...core.tasks import first_of
from ...core.values import Address, Codec
from ...errors import ClusterError
from ...models.stock import DENSE_WIDTH, convolution_trial, dense_trial, int8_convolution_trial
from ...proto import wire_pb2 as wire
from ...proto.bandwidth import Gauged, gauge, gauge_calls
from ...proto.channels import Stub, open_stub, resolve
from ...proto.faults import LinkError
from ...proto.keys import Key
from ..costs.estimates import LEAN_FACTOR, filled_in, usual_times
from ..costs.facts import BATCH, CodecCost, Layer, Machine
from ..search.search import ALL_CODECS
from .trials import CODEC_MEGABYTES, ModelTrials, codec_trial

log = logging.getLogger(__name__)

_STOCK_S = 0.3
_MODEL_S = 3.0
_ROOM_TO_USE = 0.85
"""The runtime's record of its operators takes memory too."""

_DENSE_BYTES = 64_000_000
"""More than a processor's caches hold, like the layers that it stands for."""

_USUAL_CONVOLUTION_MS = 3.0
"""On the core that `usual_times` describes."""

_UNAFFORDABLE_MS = 1e6
_LARGEST_TRIAL = 15_000_000
_SILENT_S = 60.0
_GAUGING_TIMEOUT_S = 60.0
_LIKE_CODECS: dict[Codec, Codec] = {"fp16": "q8", "q2": "q4"}
"""Plans never choose these, so they are not timed."""

_TOO_SLOW_TO_WAIT_FOR = 6
"""Against the usual node. Its times are then scaled from another's."""

T = TypeVar("T")


@dataclass
class MeasuredNode:
    address: Address
    stub: Stub
    settings: wire.Assignment
    room: int
    is_gpu: bool
    convolution_ms: float = 0.0
    pace: float = 1.0
    """Time by the clock for each of the processor's, where the node gets less than a core."""
    codecs: dict[Codec, CodecCost] = field(default_factory=dict)
    batched_dense: float = 1.0
    batched_other: float = 1.0
    int8_speedup: float = 0.0
    last_error: str = ""
    is_guessed: bool = False
    _dense: dict[bool, tuple[Layer, float]] = field(default_factory=dict)

    async def time_stock_graphs(self, is_quantised: bool) -> None:
        if timed := await self.time(convolution_trial(), _STOCK_S):
            self.convolution_ms, self.pace = timed.ms, max(timed.ms / max(timed.cpu_ms, 1e-6), 1)
            if self.is_gpu and (batch := await self.time(convolution_trial(BATCH), _STOCK_S)):
                self.batched_other = min(batch.ms / BATCH / timed.ms, 1)
            if in_int8 := await self.time(int8_convolution_trial(), _STOCK_S):
                self.int8_speedup = timed.ms / in_int8.ms
        else:
            self.guess()
        for codec in ALL_CODECS[1:]:
            timed = await self.time(codec_trial(codec, is_quantised), _STOCK_S)
            times = (timed.ms, timed.decode_ms) if timed else (_UNAFFORDABLE_MS,) * 2
            self.codecs[codec] = CodecCost(*(time / CODEC_MEGABYTES for time in times))
        self.codecs |= {codec: self.codecs[like] for codec, like in _LIKE_CODECS.items()}

    def guess(self) -> None:
        self.is_guessed = True
        log.warning(
            "The speed of %s is a guess, as it cannot time even a small graph: %s",
            self.address,
            self.last_error,
        )

    async def time_dense_layers(self, is_tight: bool) -> None:
        """`is_tight`: the whole model does not fit it when loaded fast, so slices may be lean."""
        units = max(min(_DENSE_BYTES, self.room // 3) // (4 * DENSE_WIDTH), 1)
        layer = Layer("dense", weights=4 * DENSE_WIDTH * units, reuse=1)
        for lean in (False, True)[: 1 + is_tight]:
            if timed := await self.time(dense_trial(units), _STOCK_S, lean):
                self._dense[lean] = layer, timed.ms
        if is_tight in self._dense and (
            batch := await self.time(dense_trial(units, BATCH), _STOCK_S, is_tight)
        ):
            self.batched_dense = min(batch.ms / BATCH / self._dense[is_tight][1], 1)

    async def time_model(self, trials: ModelTrials, lean: bool) -> tuple[float, ...]:
        usual = usual_times(trials.chain)
        times: dict[int, float] = {}
        for run in trials.runs(int(self.room * _ROOM_TO_USE)):
            seconds = max(_MODEL_S * sum(usual[run.start : run.stop]) / sum(usual), _STOCK_S)
            trial = await asyncio.to_thread(trials.trial, run)
            if timed := await self.time(trial, seconds, lean):
                times.update(zip(run, trials.share_out(run, timed, usual), strict=True))
        stock = [self._dense[lean]] if lean in self._dense else []
        times = trials.evened(times)
        return filled_in(trials.chain, times, stock, self.convolution_ms / _USUAL_CONVOLUTION_MS)

    async def time(
        self, trial: wire.Trial, seconds: float, lean: bool = False
    ) -> wire.Timings | None:
        async def call() -> wire.Timings:
            timings: wire.Timings = await self.stub.measure(trial)
            return timings

        if trial.ByteSize() > _LARGEST_TRIAL:
            return None
        trial.seconds, trial.lean = seconds, lean
        trial.settings.MergeFrom(self.settings)
        timings = await first_of(call(), self._watch())
        if timings.is_unusable:
            raise ClusterError(f"{self.address}: {timings.error}")
        if timings.error:
            self.last_error = timings.error
            log.debug("%s cannot time a graph: %s", self.address, timings.error)
        return None if timings.error else timings

    async def _watch(self) -> NoReturn:
        """A trial may take any time, but the node must show that it is there."""
        while True:
            await asyncio.sleep(_SILENT_S / 10)
            await self.stub.describe(wire.Empty(), timeout=_SILENT_S)


Times: TypeAlias = dict[Address, tuple[tuple[float, ...], tuple[float, ...]]]
"""Of each layer: loaded fast, and lean."""
Timer: TypeAlias = Callable[[Sequence[MeasuredNode]], Awaitable[Times]]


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
    """Empty ones, which take about as much of a processor as sending or receiving a tensor."""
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
    candidates: Mapping[Address, Candidate], timer: Timer, key: Key | None
) -> Measurements:
    async with AsyncExitStack() as channels:
        nodes = []
        for address, candidate in candidates.items():
            async with _naming_on_failure(address):
                stub = await channels.enter_async_context(open_stub(await resolve(address), key))
            nodes.append(MeasuredNode(address, stub, *candidate))
        links = [(await on_each([node], _link))[0] for node in nodes]
        own, rates = await _own_link(nodes, links), await _rates(nodes, links)
        times = await timer(nodes)
    machines = {
        node.address: Machine(
            megabits=rate,
            layers_ms=times[node.address][0],
            lean_ms=times[node.address][1],
            round_trip_ms=link.round_trip_ms,
            message_ms=link.calls.their_cpu_ms * node.pace,
            megabyte_ms=link.megabyte_ms(node.pace),
            codecs=node.codecs,
            batched_dense=node.batched_dense,
            batched_other=node.batched_other,
            int8_speedup=node.int8_speedup,
        )
        for node, link, rate in zip(nodes, links, rates, strict=True)
    }
    guessed = [node.address for node in nodes if node.is_guessed]
    return Measurements(machines, own, guessed)


async def _link(node: MeasuredNode) -> _Link:
    stub = node.stub
    _, round_trip_ms = await stub.timed_describe()
    there, back = await gauge(stub, fetch=False), await gauge(stub, fetch=True)
    return _Link(round_trip_ms, await gauge_calls(stub), there, back)


async def _own_link(nodes: Sequence[MeasuredNode], links: Sequence[_Link]) -> Machine:
    """It is at least as fast as all that it can send at once."""
    at_once = await on_each(nodes, lambda node: gauge(node.stub, fetch=False))
    quickest = max(links, key=lambda link: link.megabits)
    return Machine(
        megabits=max(sum(each.megabits for each in at_once), quickest.megabits),
        message_ms=median(link.calls.our_cpu_ms for link in links),
        megabyte_ms=quickest.there.our_cpu_ms,
    )


async def _rates(nodes: Sequence[MeasuredNode], links: Sequence[_Link]) -> list[float]:
    """Where the initializer's link may have been the slower one, nodes are timed in pairs too."""
    rates = [link.megabits for link in links]
    doubtful = [n for n, rate in enumerate(rates) if rate > 0.7 * max(rates)]

    async def between(one: int, other: int) -> None:
        async with _naming_on_failure(nodes[one].address):
            target = wire.Target(address=nodes[other].address)
            rate = await nodes[one].stub.gauge(target, timeout=_GAUGING_TIMEOUT_S)
        rates[one], rates[other] = (max(rates[n], rate.megabits) for n in (one, other))

    await asyncio.gather(*map(between, doubtful[::2], doubtful[1::2]))
    if len(doubtful) > 1 and len(doubtful) % 2:
        await between(doubtful[-1], doubtful[0])
    return rates


async def layer_times(trials: ModelTrials, nodes: Sequence[MeasuredNode]) -> Times:
    chain = trials.chain
    await on_each(nodes, lambda node: node.time_stock_graphs(trials.model.is_quantised))

    async def both_ways(node: MeasuredNode) -> tuple[tuple[float, ...], tuple[float, ...]]:
        is_tight = trials.whole.fast > node.room
        if any(layer.reuse == 1 for layer in chain.layers):
            await node.time_dense_layers(is_tight)
        fast = await node.time_model(trials, lean=False)
        if is_tight:
            return fast, await node.time_model(trials, lean=True)
        return fast, tuple(LEAN_FACTOR * time for time in fast)

    usual = median(node.convolution_ms for node in nodes)
    timed = [each for each in nodes if each.convolution_ms <= _TOO_SLOW_TO_WAIT_FOR * usual]
    times = dict(
        zip((each.address for each in timed), await on_each(timed, both_ways), strict=True)
    )
    like = max(timed, key=lambda node: node.convolution_ms)
    for node in nodes:
        factor = node.convolution_ms / (like.convolution_ms or 1)
        fast, lean = (tuple(factor * time for time in each) for each in times[like.address])
        times.setdefault(node.address, (fast, lean))
    return times


async def on_each(
    nodes: Sequence[MeasuredNode], work: Callable[[MeasuredNode], Awaitable[T]]
) -> list[T]:
    async def one(node: MeasuredNode) -> T:
        async with _naming_on_failure(node.address):
            return await work(node)

    tasks = [asyncio.create_task(one(node)) for node in nodes]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


@asynccontextmanager
async def _naming_on_failure(address: Address) -> AsyncIterator[None]:
    try:
        yield
    except (grpc.aio.AioRpcError, LinkError):
        raise ClusterError(
            f"{address} stopped answering while it was measured. `layerline status` checks it."
        ) from None
