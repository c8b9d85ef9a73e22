"""The ways of running a workload on a bed, to be measured in turns."""

import json
import re
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from statistics import median
from typing import Any

import yaml

from support.processes import Processes
from support.ray_cluster import ray_cluster

from .bed import Bed, Cores, emulated_boards
from .rounds import ROUNDS, Figures, Way, cores_in_use, correct_a_second, job_file, medians
from .workload import Workload

ON_RAY = Path(__file__).parent.parent / "on_ray.py"


class Trial:
    def __init__(self, bed: Bed, work: Workload, nodes: list[str]) -> None:
        self.nodes = nodes
        self._bed, self._work = bed, work
        self._ways: dict[str, Way] = {}

    def direct(
        self,
        name: str,
        boards: int,
        seconds: float,
        work: Workload | None = None,
        engine: str = "onnxruntime",
    ) -> None:
        """The engine on each of this many boards, with no network."""
        work, prefixes = work or self._work, [board.prefix for board in self._bed.boards[:boards]]
        job = {"graph": work.graph, "inputs": work.inputs, "warm_up": 1, "seconds": seconds}
        self._ways[name] = Way(engine, job, prefixes, work.expected, engine != "onnxruntime")

    def layerline(
        self,
        name: str,
        config: Mapping[str, Any],
        lossy: bool = False,
        work: Workload | None = None,
        **job: float,
    ) -> None:
        work, bed = work or self._work, self._bed
        config = {**work.model, "key": bed.key, **config}
        described = {"config": config, "photos": work.photos, "inputs": work.inputs, **job}
        self._ways[name] = Way(
            "layerline", described, [bed.initializer.prefix], work.expected, lossy
        )

    def plan(self, config: Mapping[str, Any], cores: Cores, *options: str) -> tuple[dict, Path]:
        """What `layerline plan` writes on the initializer's host, and its file of measurements."""
        planned, done = self._written_plan(config, cores, self._work.typical_frame, *options)
        [figures] = re.findall("figures are in (.*)", done.stderr)
        return planned, Path(figures)

    def plan_within(
        self, least: float, config: Mapping[str, Any], cores: Cores, source: Path
    ) -> tuple[dict, str]:
        """What `plan --min-agreement` writes, and its report."""
        planned, done = self._written_plan(config, cores, source, "--min-agreement", str(least))
        return planned, done.stdout

    def forecasts(self, name: str, planned: Mapping[str, Any], cores: Cores) -> list[float]:
        """The plan's own. One from new measurements is added before each later round of `name`."""
        found, frame = [planned["forecast"]["fps"]], self._work.typical_frame

        def forecast_again() -> None:
            report = self._plan(planned, cores, frame, "--check", "--remeasure").stdout
            [rate] = re.findall(r"Forecast: (\S+) frames/s", report)
            found.append(float(rate.replace(",", "")))
            print(f"  forecast: {rate} frames/s", file=sys.stderr)

        self._ways[name] = replace(self._ways[name], between_rounds=forecast_again)
        return found

    def measure(self, cores: Cores, rivals: Collection[str] = ()) -> dict[str, Figures]:
        return medians(self._ways, self._bed, cores, rivals)

    def _written_plan(
        self, config: Mapping[str, Any], cores: Cores, *options: str | Path
    ) -> tuple[dict, subprocess.CompletedProcess[str]]:
        planned = self._bed.folder / "planned.yaml"
        done = self._plan(config, cores, *options, "--output", planned, "--overwrite")
        print(done.stdout, file=sys.stderr)
        return yaml.safe_load(planned.read_text()), done

    def _plan(
        self, config: Mapping[str, Any], cores: Cores, *options: str | Path
    ) -> subprocess.CompletedProcess[str]:
        bed, work = self._bed, self._work
        command = [sys.executable, "-P", "-m", "layerline", "plan", *options]
        command += ["--config", job_file({**work.model, "key": bed.key, **config}, bed.folder)]
        bed.limit(cores)
        done = subprocess.run([*bed.initializer.prefix, *command], capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stdout + done.stderr)
        return done


@contextmanager
def trial(folder: Path, boards: int, work: Workload) -> Iterator[Trial]:
    with emulated_boards(folder, boards) as bed, Processes(folder) as processes:
        yield Trial(bed, work, bed.start_nodes(processes))


def on_ray(
    folder: Path, boards: int, cores: float, work: Workload, layouts: Mapping[str, Any]
) -> tuple[dict[str, float], float]:
    """Frames a second for each layout (roles with counts of nodes), and the most cores in use.

    Ray's own processes take some of each board, so it runs while nothing else does.
    """
    with (
        emulated_boards(folder, boards) as bed,
        ray_cluster(bed.initializer, bed.boards) as address,
    ):
        bed.limit(cores)
        rates: dict[str, list[float]] = {name: [] for name in layouts}
        used = []
        for name, roles in layouts.items():
            job = _ray_job(work, roles) | {"address": address, "window": 2 * boards}
            job |= {"warm_up": 2 * boards, "seconds": 10 * ROUNDS}
            command = [sys.executable, "-P", ON_RAY, "pipeline", job_file(job, folder)]
            with subprocess.Popen(
                [*bed.initializer.prefix, *command], stdout=subprocess.PIPE
            ) as run:
                said = [run.stdout.readline()]
                cores_in_use()
                said += run.stdout.readlines()
                used.append(cores_in_use())
            lines = [json.loads(line) for line in said if line.startswith(b"{")]
            share = len(lines) // ROUNDS
            for start in range(0, share * ROUNDS, share):
                part = lines[start : start + share]
                rates[name].append(correct_a_second(part, work.expected, lossy=False))
                print(f"  Ray, {name}: {rates[name][-1]:.2f} frames/s", file=sys.stderr)
        return {name: median(values) for name, values in rates.items()}, max(used)


def _ray_job(work: Workload, roles: Mapping[str, Any]) -> dict[str, Any]:
    compiled = work.compiled(roles)
    deployment, path = compiled.deployment, compiled.model.store.path
    stages, first = [], 0
    for part in deployment.parts:
        count = roles[part.role]["nodes"]
        stages.append({"graph": path(part.slice.graph), "boards": [*range(first, first + count)]})
        first += count
    [output] = deployment.outputs.values()
    return {
        "stages": stages,
        "normaliser": path(deployment.parts[0].normaliser.graph),
        "input": deployment.picture.tensor,
        "picture": asdict(deployment.picture),
        "photos": work.photos,
        "output": output,
    }
