"""A run's figures, in constant memory however long it lasts."""

import math
import operator
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import astuple, dataclass

from ..core.values import DEFAULT_ENGINE, Address, Hop, Part
from ..results.result import Result
from .nodes.connection import NodeConnection
from .stats import NodeStats, Stats

_BUCKET = math.log(1.005)
"""Latencies are counted in buckets that are half a percent wide."""


@dataclass
class Load:
    """What one node did for one part."""

    frames: int = 0
    compute_s: float = 0.0
    queue_s: float = 0.0
    bytes_out: int = 0

    def since(self, earlier: "Load") -> "Load":
        return Load(*map(operator.sub, astuple(self), astuple(earlier)))


def percentile_ms(latencies: Counter[int], quantile: float) -> float | None:
    rank = quantile * latencies.total()
    for bucket, count in sorted(latencies.items()):
        rank -= count
        if rank <= 0:
            return math.exp(bucket * _BUCKET)
    return None


class Meter:
    def __init__(self, warm_up: int) -> None:
        """The first `warm_up` results, which fill the pipeline, are left out of `fps`."""
        self.frames = 0
        self.errors = 0
        self.bytes_in = 0
        self.latest_ms = 0.0
        self.loads: dict[tuple[int, Address], Load] = defaultdict(Load)
        self.latencies: Counter[int] = Counter()
        """How many results fell in each bucket."""
        self.latency_sum_ms = 0.0
        self._warm_up = warm_up
        self._first_sent: float | None = None
        self._warm_at = self._last_result = self._last_change = 0.0
        self._window_is_full = False
        self._window_full_s = 0.0

    def window_changed(self, is_full: bool, now: float) -> None:
        if self._window_is_full:
            self._window_full_s += now - self._last_change
        self._window_is_full, self._last_change = is_full, now

    def sent(self, size: int, now: float) -> None:
        self.bytes_in += size
        if self._first_sent is None:
            self._first_sent = now

    def record(self, result: Result, now: float) -> None:
        if result.error is None:
            self.record_success(result.latency_ms, result.hops, now)
        else:
            self.frames += 1
            self.errors += 1

    def record_success(self, latency_ms: float, hops: Iterable[Hop], now: float) -> None:
        self.frames += 1
        self.latencies[round(math.log(max(latency_ms, 1e-3)) / _BUCKET)] += 1
        self.latency_sum_ms += latency_ms
        self._last_result, self.latest_ms = now, latency_ms
        if self.frames - self.errors == self._warm_up:
            self._warm_at = now
        for hop in hops:
            load = self.loads[hop.part, hop.address]
            load.frames += 1
            load.compute_s += (hop.compute_ms / hop.batch + hop.codec_ms) / 1000
            load.queue_s += hop.queue_ms / 1000
            load.bytes_out += hop.bytes_out

    @property
    def elapsed_s(self) -> float:
        """From the first sending to the latest result."""
        return max(self._last_result - self._first_sent, 0) if self._first_sent else 0.0

    @property
    def fps(self) -> float:
        results = self.frames - self.errors
        # Results come in bursts, so a few of them after the warm-up would say little.
        if results >= 4 * self._warm_up:
            return (results - self._warm_up) / (self._last_result - self._warm_at)
        return results / self.elapsed_s if results else 0.0

    @property
    def window_full(self) -> float:
        """The share of the time in which no more frames could be sent."""
        return self.share_of_time(self._window_full_s)

    def share_of_time(self, seconds: float) -> float:
        return min(seconds / self.elapsed_s, 1.0) if self.elapsed_s else 0.0

    def stats(self, nodes: tuple[NodeStats, ...], window: int, faults: int) -> Stats:
        return Stats(
            frames=self.frames,
            errors=self.errors,
            replayed=0,
            fps=self.fps,
            p50_ms=self.latency_ms(0.5),
            p99_ms=self.latency_ms(0.99),
            window=window,
            window_full=self.window_full,
            nodes=nodes,
            faults=faults,
            bytes_in=self.bytes_in,
        )

    def node_stats(
        self, index: int, part: Part, node: NodeConnection, precision: str | None
    ) -> NodeStats:
        """Without a `precision`, it is read off the part and the node."""
        load = self.loads[index, node.address]
        return NodeStats(
            address=node.address,
            part=part,
            threads=node.prepared.threads,
            frames=load.frames,
            busy=self.share_of_time(load.compute_s),
            bytes_out=load.bytes_out,
            peak_rss=node.peak_rss,
            engine=node.prepared.engine or DEFAULT_ENGINE,
            precision=precision
            or ("int8" if part.is_quantised else node.prepared.arithmetic)
            or "float32",
        )

    def latency_ms(self, quantile: float) -> float | None:
        return percentile_ms(self.latencies, quantile)

    def results_within(self, ms: float) -> int:
        last = math.log(ms) / _BUCKET
        return sum(count for bucket, count in self.latencies.items() if bucket <= last)
