"""The ways of running a workload on a bed, to be measured in turns."""

import json
import re
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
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

    def direct(self, name: str, boards: int, seconds: float) -> None:
        """ONNX Runtime on each of this many boards, with no network."""
        work, prefixes = self._work, [board.prefix for board in self._bed.boards[:boards]]
        job = {"graph": work.graph, "inputs": work.inputs, "warm_up": 1, "seconds": seconds}
        self._ways[name] = Way("direct", job, prefixes)

    def layerline(
        self, name: str, config: Mapping[str, Any], lossy: bool = False, **job: float
    ) -> None:
        work, bed = self._work, self._bed
        config = {**work.model, "key": bed.key, **config}
        described = {"config": config, "photos": work.photos, "inputs": work.inputs, **job}
        self._ways[name] = Way("layerline", described, [bed.initializer.prefix], lossy)

    def plan(self, config: Mapping[str, Any], cores: Cores, *options: str) -> tuple[dict, Path]:
        """What `layerline plan` writes on the initializer's host, and its file of measurements."""
        bed, work = self._bed, self._work
        given, planned = (
            job_file({**work.model, "key": bed.key, **config}, bed.folder),
            bed.folder / "planned.yaml",
        )
        command = [sys.executable, "-P", "-m", "layerline", "plan", work.typical_frame, *options]
        command += ["--config", given, "--output", planned, "--overwrite"]
        bed.limit(cores)
        done = subprocess.run([*bed.initializer.prefix, *command], capture_output=True, text=True)
        print(done.stdout, file=sys.stderr)
        if done.returncode:
            raise SystemExit(done.stderr)
        return yaml.safe_load(planned.read_text()), Path(
            re.findall("figures are in (.*)", done.stderr)[0]
        )

    def measure(self, cores: Cores, rivals: Collection[str] = ()) -> dict[str, Figures]:
        return medians(self._ways, self._bed, cores, self._work.expected, rivals)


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
