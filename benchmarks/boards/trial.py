"""The ways of running a workload on a bed, started so that they can be measured in turns."""

import json
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import Any

from support.processes import Processes
from support.ray_cluster import ray_cluster

from .bed import Bed, emulated_boards
from .rounds import ROUNDS, Driver, Figures, correct_a_second, driver, job_file, medians
from .workload import Workload

ON_RAY = Path(__file__).parent.parent / "on_ray.py"


class Trial:
    def __init__(self, bed: Bed, work: Workload, resources: ExitStack) -> None:
        self._bed, self._work, self._resources = bed, work, resources
        self._ways: dict[str, list[Driver]] = {}
        self.nodes = bed.start_nodes(resources.enter_context(Processes(bed.folder)))

    def direct(self, name: str, boards: int, seconds: float) -> None:
        """ONNX Runtime on each of this many boards, with no network."""
        work = self._work
        job = {"graph": work.graph, "inputs": work.inputs, "warm_up": 1, "seconds": seconds}
        self._ways[name] = [
            self._start("direct", job, board.prefix) for board in self._bed.boards[:boards]
        ]

    def layerline(
        self, name: str, config: Mapping[str, Any], lossy: bool = False, **job: float
    ) -> None:
        work, bed = self._work, self._bed
        config = {**work.model, "key": bed.key, **config}
        described = {"config": config, "photos": work.photos, "inputs": work.inputs, **job}
        self._ways[name] = [self._start("layerline", described, bed.initializer.prefix, lossy)]

    def measure(self, cores: float) -> dict[str, Figures]:
        for drivers in self._ways.values():
            for each in drivers:
                each.wait_until_ready()
        self._bed.limit(cores)
        return medians(self._ways)

    def _start(
        self, way: str, job: Mapping[str, Any], prefix: tuple[str, ...], lossy: bool = False
    ) -> Driver:
        started = driver(way, job, prefix, self._work.expected, self._bed.folder, lossy)
        return self._resources.enter_context(started)


@contextmanager
def trial(folder: Path, boards: int, work: Workload) -> Iterator[Trial]:
    with emulated_boards(folder, boards) as bed, ExitStack() as resources:
        yield Trial(bed, work, resources)


def on_ray(
    folder: Path, boards: int, cores: float, work: Workload, layouts: Mapping[str, Any]
) -> dict[str, float]:
    """Frames a second for each layout, which is a config's roles with counts of nodes.

    Ray's own processes take some of each board, so it runs while nothing else does.
    """
    with (
        emulated_boards(folder, boards) as bed,
        ray_cluster(bed.initializer, bed.boards) as address,
    ):
        bed.limit(cores)
        rates: dict[str, list[float]] = {name: [] for name in layouts}
        for name, roles in layouts.items():
            job = _ray_job(work, roles) | {"address": address, "window": 2 * boards}
            job |= {"warm_up": 2 * boards, "seconds": 10 * ROUNDS}
            command = [sys.executable, "-P", ON_RAY, "pipeline", job_file(job, folder)]
            said = subprocess.check_output([*bed.initializer.prefix, *command], text=True)
            lines = [json.loads(line) for line in said.splitlines() if line.startswith("{")]
            share = len(lines) // ROUNDS
            for start in range(0, share * ROUNDS, share):
                part = lines[start : start + share]
                rates[name].append(correct_a_second(part, work.expected, lossy=False))
                print(f"  Ray, {name}: {rates[name][-1]:.2f} frames/s", file=sys.stderr)
        return {name: median(values) for name, values in rates.items()}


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
