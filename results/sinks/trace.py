"""--trace: each frame's hops as a timeline, in the JSON that Perfetto and Chrome read.

A node is a process there. The slices of one thread must nest, so frames that are at a node at the
same time go on different threads, its lanes.
"""

import io
import json
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from ...core.values import INITIALIZER, Deployment, Hop
from ...errors import ConfigError
from ..record import hop_record
from ..result import Result
from .checks import Existing, check_new_file, explaining_failure

Event: TypeAlias = dict[str, Any]

_END = b"\n]\n"


class TraceFile:
    """Whole JSON after every frame: each write replaces the closing bracket and adds its own."""

    def __init__(self, path: Path, existing: Existing) -> None:
        if existing in ("resume", "append") and path.is_file():
            raise ConfigError(f"--{existing} cannot continue the trace '{path}'. Name a new file.")
        check_new_file("--trace", path, ".json", overwrite=existing == "overwrite")
        self._path = path
        self._file: io.FileIO | None = None
        self._timeline: _Timeline | None = None

    def begin(self, deployment: Deployment) -> None:
        self._timeline = _Timeline(deployment, time.perf_counter())

    def write(self, result: Result) -> None:
        assert self._timeline, "`begin` comes first"
        events = ",\n".join(map(json.dumps, self._timeline.events(result)))
        data = (",\n" if self._file else "[\n").encode() + events.encode() + _END
        with explaining_failure(str(self._path)):
            self._file = self._file or self._path.open("wb", buffering=0)
            while data:
                data = data[self._file.write(data) :]
            self._file.seek(-len(_END), os.SEEK_CUR)

    def close(self) -> None:
        if self._file:
            self._file.close()


class _Lane(NamedTuple):
    pid: int
    tid: int

    def slice(self, name: str, start: int, end: int, **args: object) -> Event:
        return self.event("X", name, ts=start, dur=end - start, args=args)

    def event(self, phase: str, name: str, **fields: object) -> Event:
        return {"ph": phase, "name": name, "cat": "frame", **self._asdict(), **fields}


@dataclass
class _Track:
    pid: int
    busy_until: dict[_Lane, int] = field(default_factory=dict)


class _Timeline:
    """Times are whole microseconds, so that no rounding makes neighbours overlap."""

    def __init__(self, deployment: Deployment, start_s: float) -> None:
        self._start_s = start_s
        self._follow(deployment)
        self._tracks: dict[tuple[str, str], _Track] = {}
        self._ids = count(1)
        self._new_names: list[Event] = []

    def events(self, result: Result) -> list[Event]:
        if result.deployment and result.deployment.parts is not self._parts:
            self._follow(result.deployment)
        events = list(self._frame(result))
        names, self._new_names = self._new_names, []
        return names + events

    def _follow(self, deployment: Deployment) -> None:
        self._parts = deployment.parts
        self._links = sorted({(edge.source, edge.target) for edge in deployment.edges})

    def _frame(self, result: Result) -> Iterator[Event]:
        def at(ms: float) -> int:
            return round((result.sent_s - self._start_s) * 1e6 + ms * 1e3)

        name, sent = f"frame {result.frame}", at(0)
        end = max(at(result.latency_ms), sent + 2)
        home = self._lane("initializer", "initializer", sent, end)
        if result.error is not None:
            yield home.slice(f"{name} failed", sent, end, source=result.source, error=result.error)
            return
        back = min(max(at(result.latency_ms - result.return_ms), sent + 1), end - 1)
        yield home.slice(name, sent, end, source=result.source)
        yield home.slice("sent", sent, sent + 1)
        yield home.slice("way back", back, end)
        leaving, arriving = {INITIALIZER: (home, sent)}, {INITIALIZER: (home, back)}
        for hop in result.hops:
            left, arrived = at(hop.arrived_ms - hop.transfer_ms), at(hop.arrived_ms)
            finished = max(at(hop.finished_ms), arrived + 1)
            part = self._parts[hop.part].name
            lane = self._lane(hop.address, self._title(hop.address, result.hops), left, finished)
            if left < arrived:
                yield lane.slice("transfer", left, arrived)
            yield lane.slice(f"{name}: {part}", arrived, finished, **hop_record(hop))
            queued = at(hop.arrived_ms + hop.queue_ms)
            coded = at(hop.arrived_ms + hop.queue_ms + hop.codec_ms)
            steps = (
                ("queue", arrived, queued),
                ("codec", queued, coded),
                ("compute", coded, finished),
            )
            yield from (lane.slice(*step) for step in steps if step[1] < step[2])
            leaving[hop.part], arriving[hop.part] = (lane, finished - 1), (lane, arrived)
        for source, target in self._links:
            if source in leaving and target in arriving:
                (tail, start), (head, stop) = leaving[source], arriving[target]
                arrow = next(self._ids)
                yield tail.event("s", "tensor", ts=start, id=arrow)
                yield head.event("f", "tensor", ts=stop, id=arrow, bp="e")

    def _title(self, address: str, hops: Sequence[Hop]) -> str:
        parts = (self._parts[hop.part].name for hop in hops if hop.address == address)
        return f"{', '.join(parts)} at {address}"

    def _lane(self, place: str, title: str, start: int, end: int) -> _Lane:
        if (place, title) not in self._tracks:  # A node whose role changes gets a new track.
            self._tracks[place, title] = _Track(pid := next(self._ids))
            self._new_names.append(_Lane(pid, pid).event("M", "process_name", args={"name": title}))
        track = self._tracks[place, title]
        lane = next((lane for lane, until in track.busy_until.items() if until <= start), None)
        if lane is None:
            lane = _Lane(track.pid, next(self._ids))
            self._new_names.append(lane.event("M", "thread_name", args={"name": "lane"}))
        track.busy_until[lane] = end
        return lane
