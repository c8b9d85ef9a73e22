"""What a pipeline did in the last few seconds, from readings of its meter."""

from collections import Counter, deque
from dataclasses import dataclass, replace
from typing import TypeAlias

from ...core.values import Address
from ...initializer.active import ActiveDeployment
from ...initializer.meter import Load, percentile_ms
from ...initializer.pipeline import Pipeline
from ...initializer.stats import NodeStats, Stats

Place: TypeAlias = tuple[int, Address]

_MIN_S = 4.0
_MAX_S = 30.0
"""A slow pipeline is read over a longer time, so that the figures rest on enough frames."""
_READ_EVERY_S = 0.4
_TOKENS_WINDOW = 4
"""In place of a language model's own, which is never the limit."""


@dataclass(frozen=True)
class _Reading:
    at: float
    frames: int
    errors: int
    dropped: int
    bytes_in: int
    window_full_s: float
    faults: int
    tokens: int
    latencies: Counter[int]
    loads: dict[Place, Load]


@dataclass(frozen=True)
class Recent:
    stats: Stats
    seconds: float
    loads: dict[Place, Load]
    """Within those seconds."""
    tokens: int


class Rates:
    def __init__(self) -> None:
        self._active: ActiveDeployment | None = None
        self._readings: deque[_Reading] = deque()

    def read(self, pipeline: Pipeline, now: float, dropped: int = 0) -> Recent | None:
        """None at the first reading of a deployment, which has nothing to be compared with."""
        readings, last = self._readings, _reading(pipeline, now, dropped)
        if pipeline.active is not self._active:
            self._active = pipeline.active
            readings.clear()
        if not readings or now - readings[-1].at > _READ_EVERY_S:
            readings.append(last)
        window = _TOKENS_WINDOW if pipeline.answers else pipeline.dispatcher.window
        while len(readings) > 1 and self._can_start_at(readings[1], last, window):
            readings.popleft()
        return _between(readings[0], last, pipeline) if now > readings[0].at else None

    def _can_start_at(self, reading: _Reading, last: _Reading, window: int) -> bool:
        has_frames = last.frames - reading.frames >= 2 * window
        return last.at - reading.at >= (
            _MIN_S if has_frames or self._have_stopped(last) else _MAX_S
        )

    def _have_stopped(self, last: _Reading) -> bool:
        """Whether the pause since the latest frame is far longer than those before it."""
        first = self._readings[0]
        quiet = next((each for each in self._readings if each.frames == last.frames), last)
        usual_s = (quiet.at - first.at) / max(last.frames - first.frames, 1)
        return last.at - quiet.at >= max(_MIN_S, 3 * usual_s)


def _reading(pipeline: Pipeline, now: float, dropped: int) -> _Reading:
    active, meter = pipeline.active, pipeline.active.meter
    return _Reading(
        now,
        meter.frames,
        meter.errors,
        dropped,
        meter.bytes_in,
        meter.window_full * meter.elapsed_s,
        active.fault_log.faults,
        pipeline.answers.tokens if pipeline.answers else 0,
        meter.latencies.copy(),
        {place: replace(load) for place, load in meter.loads.items()},
    )


def _between(first: _Reading, last: _Reading, pipeline: Pipeline) -> Recent:
    active = pipeline.active
    seconds, parts = last.at - first.at, active.compiled.deployment.parts
    loads = {
        at: last.loads.get(at, Load()).since(first.loads.get(at, Load())) for at in active.holdings
    }
    frames, errors = last.frames - first.frames, last.errors - first.errors
    latencies = last.latencies - first.latencies
    nodes = tuple(
        NodeStats(
            address=address,
            part=parts[index],
            threads=active.group.nodes[address].prepared.threads,
            frames=load.frames,
            busy=min(load.compute_s / seconds, 1),
            bytes_out=load.bytes_out,
            peak_rss=None,
        )
        for (index, address), load in loads.items()
    )
    stats = Stats(
        frames=frames,
        errors=errors,
        replayed=0,
        dropped=last.dropped - first.dropped,
        fps=(frames - errors) / seconds,
        p50_ms=percentile_ms(latencies, 0.5),
        p99_ms=percentile_ms(latencies, 0.99),
        window=pipeline.dispatcher.window,
        window_is_fixed=pipeline.window_is_fixed,
        window_full=(last.window_full_s - first.window_full_s) / seconds,
        nodes=nodes,
        faults=last.faults - first.faults,
        bytes_in=last.bytes_in - first.bytes_in,
    )
    return Recent(stats, seconds, loads, last.tokens - first.tokens)
