"""One node while it is measured."""

import asyncio
import logging
from dataclasses import dataclass, field
from typing import NoReturn

from ...core.tasks import first_of
from ...core.values import Address, Codec
from ...errors import ClusterError
from ...planner.estimates import filled_in, usual_times
from ...planner.facts import BATCH, CodecCost, Layer
from ...planner.search import ALL_CODECS
from ...proto import wire_pb2 as wire
from ...proto.channels import Stub
from .trials import (
    CODEC_MEGABYTES,
    DENSE_WIDTH,
    ModelTrials,
    codec_trial,
    convolution_trial,
    dense_trial,
)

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
_LIKE_CODECS: dict[Codec, Codec] = {"fp16": "q8", "q2": "q4"}


@dataclass
class Subject:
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
    last_error: str = ""
    _dense: dict[bool, tuple[Layer, float]] = field(default_factory=dict)

    async def time_stock_graphs(self) -> None:
        if timed := await self._time(convolution_trial(), _STOCK_S):
            self.convolution_ms, self.pace = timed.ms, max(timed.ms / max(timed.cpu_ms, 1e-6), 1)
            if self.is_gpu and (batch := await self._time(convolution_trial(BATCH), _STOCK_S)):
                self.batched_other = min(batch.ms / BATCH / timed.ms, 1)
        else:
            log.warning(
                "The speed of %s is a guess, as it cannot time even a small graph: %s",
                self.address,
                self.last_error,
            )
        for codec in ALL_CODECS[1:]:
            timed = await self._time(codec_trial(codec), _STOCK_S)
            times = (timed.ms, timed.decode_ms) if timed else (_UNAFFORDABLE_MS,) * 2
            self.codecs[codec] = CodecCost(*(time / CODEC_MEGABYTES for time in times))
        self.codecs |= {codec: self.codecs[like] for codec, like in _LIKE_CODECS.items()}

    async def time_dense_layers(self, is_tight: bool) -> None:
        """`is_tight`: the whole model does not fit it at ease, so slices may be lean."""
        units = max(min(_DENSE_BYTES, self.room // 3) // (4 * DENSE_WIDTH), 1)
        layer = Layer("dense", weights=4 * DENSE_WIDTH * units, reuse=1)
        for lean in (False, True)[: 1 + is_tight]:
            if timed := await self._time(dense_trial(units), _STOCK_S, lean):
                self._dense[lean] = layer, timed.ms
        if is_tight in self._dense and (
            batch := await self._time(dense_trial(units, BATCH), _STOCK_S, is_tight)
        ):
            self.batched_dense = min(batch.ms / BATCH / self._dense[is_tight][1], 1)

    async def time_model(self, trials: ModelTrials, lean: bool) -> tuple[float, ...]:
        usual = usual_times(trials.chain)
        times: dict[int, float] = {}
        for run in trials.runs(int(self.room * _ROOM_TO_USE)):
            seconds = max(_MODEL_S * sum(usual[run.start : run.stop]) / sum(usual), _STOCK_S)
            trial = await asyncio.to_thread(trials.trial, run)
            if timed := await self._time(trial, seconds, lean):
                times.update(zip(run, trials.share_out(run, timed, usual), strict=True))
        stock = [self._dense[lean]] if lean in self._dense else []
        return filled_in(trials.chain, times, stock, self.convolution_ms / _USUAL_CONVOLUTION_MS)

    async def _time(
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
