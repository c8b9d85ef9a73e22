"""Running drivers on the boards, and counting what they got right."""

import json
import math
import subprocess
import sys
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import linear_regression, median
from typing import Any

import psutil

from layerline.core.values import Array

from .bed import Bed, Cores

ROUNDS = 3

_FAR_BEHIND = 0.75
_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Figures:
    fps: float
    latency_ms: float
    cores: float
    """What the whole machine used meanwhile."""
    stats: Mapping[str, Any]


@dataclass(frozen=True)
class Way:
    """A driver, on each of the hosts that these prefixes lead to."""

    driver: str
    job: Mapping[str, Any]
    prefixes: Sequence[Sequence[str]]
    expected: Array
    lossy: bool = False
    between_rounds: Callable[[], object] = lambda: None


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


def cores_in_use() -> float:
    """On the whole machine, since the last call."""
    times = psutil.cpu_times_percent()
    return (1 - (times.idle + times.iowait + times.steal) / 100) * psutil.cpu_count()


def one_round(way: Way, bed: Bed, cores: Cores) -> Figures:
    """Nothing of another way is running meanwhile, not even its heartbeats."""
    command = [sys.executable, "-P", _HERE / "driver.py", way.driver, job_file(way.job, bed.folder)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    bed.limit(None)
    with ExitStack() as resources:
        drivers = [subprocess.Popen([*prefix, *command], **pipes) for prefix in way.prefixes]
        for driver in drivers:
            resources.enter_context(driver)
            resources.callback(driver.kill)
        if any(driver.stdout.readline() != "ready\n" for driver in drivers):
            raise SystemExit(f"The driver '{way.driver}' could not start.")
        bed.limit(cores)
        cores_in_use()
        for driver in drivers:
            print(file=driver.stdin, flush=True)
        said = [driver.stdout.read().partition("done") for driver in drivers]
        cores_used = cores_in_use()
    results = [[*map(json.loads, lines.splitlines())] for lines, _, _ in said]
    return Figures(
        fps=sum(correct_a_second(lines, way.expected, way.lossy) for lines in results),
        latency_ms=median(line["latency_ms"] for line in results[0]),
        cores=cores_used,
        stats=json.loads(said[0][2]),
    )


def medians(
    ways: Mapping[str, Way], bed: Bed, cores: Cores, rivals: Collection[str] = ()
) -> dict[str, Figures]:
    """The ways take turns, so that a change in the machine's speed reaches them all.

    One of the `rivals` that is far behind the first way has only one round.
    """
    rounds: dict[str, list[Figures]] = {name: [] for name in ways}
    for name, way in [*ways.items()] * ROUNDS:
        first = next(iter(rounds.values()))
        if name in rivals and rounds[name] and rounds[name][0].fps < _FAR_BEHIND * first[0].fps:
            continue
        if rounds[name]:
            way.between_rounds()
        rounds[name].append(latest := one_round(way, bed, cores))
        busy = "".join(f" {node['busy']:.0%}" for node in latest.stats.get("nodes", ()))
        print(
            f"  {name}: {latest.fps:.2f} frames/s, {latest.latency_ms:,.0f} ms, "
            f"{latest.cores:.2f} cores in use{busy and ', busy:'}{busy}",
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
