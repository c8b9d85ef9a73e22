"""Running drivers on the boards, and counting what they got right."""

import json
import math
import subprocess
import sys
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import linear_regression, median
from typing import Any

import psutil

from layerline.values import Array

ROUNDS = 3

_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Figures:
    fps: float
    latency_ms: float
    cores: float
    """What the whole machine used meanwhile."""
    stats: Mapping[str, Any]


class Driver:
    def __init__(self, process: subprocess.Popen[str], expected: Array, lossy: bool) -> None:
        self._process, self._expected, self._lossy = process, expected, lossy
        self.stats: Mapping[str, Any] = {}

    def wait_until_ready(self) -> None:
        if self._process.stdout.readline() != "ready\n":
            raise SystemExit("A driver could not start.")

    def begin(self) -> None:
        print(file=self._process.stdin, flush=True)

    def lines(self) -> list[dict[str, Any]]:
        lines = []
        while not (line := self._process.stdout.readline()).startswith("done"):
            lines.append(json.loads(line))
        self.stats = json.loads(line.removeprefix("done"))
        return lines

    def fps(self, lines: Sequence[Mapping[str, Any]]) -> float:
        return correct_a_second(lines, self._expected, self._lossy)


@contextmanager
def driver(
    way: str,
    job: Mapping[str, Any],
    prefix: Sequence[str],
    expected: Array,
    folder: Path,
    lossy: bool = False,
) -> Iterator[Driver]:
    command = [*prefix, sys.executable, "-P", _HERE / "driver.py", way, job_file(job, folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        try:
            yield Driver(run, expected, lossy)
        finally:
            run.kill()


def job_file(job: Mapping[str, Any], folder: Path) -> Path:
    path = folder / f"job-{uuid.uuid4().hex}.json"
    path.write_text(json.dumps(job, default=str))
    return path


def correct_a_second(lines: Sequence[Mapping[str, Any]], expected: Array, lossy: bool) -> float:
    """A fitted slope, since results come in bursts. Each input has its own expected output."""

    def is_correct(line: Mapping[str, Any]) -> bool:
        output = expected[line["photo"]]
        same_score = math.isclose(line.get("score", output.max()), output.max(), rel_tol=2e-3)
        return line["top"] == output.argmax() and (lossy or same_score)

    times = sorted(line["at"] for line in lines)
    rate = linear_regression(times, range(len(times))).slope
    return rate * sum(map(is_correct, lines)) / len(lines)


def one_round(drivers: Sequence[Driver]) -> Figures:
    """They run at the same time, and their frames a second are added up."""
    psutil.cpu_percent()
    for each in drivers:
        each.begin()
    results = [each.lines() for each in drivers]
    cores = psutil.cpu_percent() / 100 * psutil.cpu_count()
    fps = sum(each.fps(lines) for each, lines in zip(drivers, results, strict=True))
    latency = median(line.get("latency_ms", 1000 * len(drivers) / fps) for line in results[0])
    return Figures(fps, latency, cores, drivers[0].stats)


def medians(ways: Mapping[str, Sequence[Driver]]) -> dict[str, Figures]:
    """The ways take turns, so that a change in the machine's speed reaches them all."""
    rounds: dict[str, list[Figures]] = {name: [] for name in ways}
    for _ in range(ROUNDS):
        for name, drivers in ways.items():
            rounds[name].append(latest := one_round(drivers))
            print(
                f"  {name}: {latest.fps:.2f} frames/s, {latest.latency_ms:,.0f} ms, "
                f"{latest.cores:.2f} cores in use",
                file=sys.stderr,
            )
    return {
        name: Figures(
            median(each.fps for each in figures),
            median(each.latency_ms for each in figures),
            median(each.cores for each in figures),
            figures[-1].stats,
        )
        for name, figures in rounds.items()
    }
