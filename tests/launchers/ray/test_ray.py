"""Nodes as actors on a real Ray cluster, whose hosts are network namespaces."""

import json
import re
import shutil
import signal
import subprocess
import sys
import venv
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from layerline import __version__
from layerline.errors import packages_of
from support.graphs import Whole, distinct_input
from support.network import Network, needs_namespaces
from support.processes import PATIENCE_S, Processes
from support.ray_cluster import RayCluster

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(600),
    needs_namespaces,
    pytest.mark.skipif(not find_spec("ray"), reason="needs the extra `ray`"),
]

FRAMES = 500

ROLES = {
    "conv": {"until": "flatten", "nodes": 2},
    "fc1": {"until": "fc1", "shards": 2},
    "fc2": {"nodes": 1},
}


@pytest.fixture
def bed(tmp_path, small_model):
    """A head that takes no work, and frames to feed from it."""
    for number in range(FRAMES):
        np.savez(tmp_path / f"{number:04}.npz", **distinct_input(number))
    (tmp_path / "tmp").mkdir()
    with (
        Network() as network,
        RayCluster(head := network.host()) as ray,
        Processes(tmp_path) as processes,
    ):

        def add_workers(count, cpus, **env):
            workers = [network.host() for _ in range(count)]
            for worker in workers:
                ray.add(worker, cpus=cpus, **env)
            ray.wait_until_up()
            return workers

        def start(*command, inside=(), **env):
            prefix = (*head.prefix, *inside)
            return processes.start(*command, prefix=prefix, TMPDIR=str(tmp_path / "tmp"), **env)

        def run(roles, *options, **settings):
            processes.config({"model": str(small_model), "roles": roles, **settings})
            options += ("--ray", ray.address, "--output", "-", "--top-k", 10)
            return start("layerline", "run", "*.npz", *options)

        yield SimpleNamespace(ray=ray, head=head, add_workers=add_workers, start=start, run=run)


def actors(ray, *hosts):
    found = []
    for process in (process for host in hosts for process in ray.processes(host)):
        with suppress(psutil.NoSuchProcess):
            if "".join(process.cmdline()).startswith("ray::LayerlineNode"):
                found.append(process)
    return found


def assert_all_end(processes):
    assert processes
    assert psutil.wait_procs(processes, PATIENCE_S)[1] == []


def assert_right(lines, model):
    whole = Whole(model)
    expected = [whole(distinct_input(number))["softmax_out"][0] for number in range(FRAMES)]
    assert len(lines) >= FRAMES
    for number, line in enumerate(map(json.loads, lines)):
        assert (line["frame"], line["source"]) == (number, f"{number % FRAMES:04}.npz")
        assert line.get("error") is None
        scores = [item["score"] for item in sorted(line["top"], key=lambda item: item["class"])]
        np.testing.assert_allclose(scores, expected[number % FRAMES], rtol=1e-4, atol=1e-5)


def test_killed_actors_and_a_killed_host_lose_no_frame(bed, tmp_path, small_model):
    workers = bed.add_workers(3, cpus=3)
    run = bed.run(ROLES, "--loop", "--stats", "stats.json")

    def results_go_on_after(restarts):
        run.log.wait_for("Ray started", restarts)
        run.out.wait_for_count(len(run.out.lines) + FRAMES)

    run.out.wait_for_count(FRAMES)
    assert sorted(len(actors(bed.ray, worker)) for worker in workers) == [1, 2, 2]
    assert not [file for file in (tmp_path / "tmp").rglob("*") if file.is_file()]  # No key.
    for file in bed.ray.folder.rglob("*"):
        assert not file.is_file() or b"PRIVATE KEY" not in file.read_bytes(), file

    for restarts, actor in enumerate(actors(bed.ray, *workers), 1):
        actor.kill()
        results_go_on_after(restarts)

    [only_copy] = set(re.findall(r"([\d.]+):\d+ \(fc2\) is down", "".join(run.log.lines)))
    [lost] = [worker for worker in workers if worker.ip == only_copy]
    restarts += len(actors(bed.ray, lost))
    lost.unplug()  # As in a power cut, nobody is told.
    bed.ray.kill(lost)
    workers.remove(lost)
    results_go_on_after(restarts)

    survivors = actors(bed.ray, *workers)
    assert len(survivors) == 5
    run.process.send_signal(signal.SIGINT)
    lines = run.finish(130).stdout.splitlines()
    assert_right(lines, small_model)
    stats = json.loads((tmp_path / "stats.json").read_text())
    assert (stats["frames"], stats["errors"]) == (len(lines), 0)
    assert stats["replayed"] > 0
    assert_all_end(survivors)


def test_actors_hold_their_cpus_until_their_run_is_killed(bed, tmp_path, small_model):
    workers = bed.add_workers(2, cpus=2)
    two_threads = {"hosts": {"default": {"threads": 2}}}
    refused = bed.run({"whole": {"nodes": 3}}, **two_threads).finish(1)
    assert "3 nodes of 2 CPUs, but Ray's hosts have room for 2" in refused.stderr

    first = bed.run({"whole": {"nodes": 2}}, "--loop", **two_threads)
    first.out.wait_for_count(1)
    refused = bed.run({"whole": {"nodes": 1}}, "--wait", 1).finish(1)
    assert "1 node of 1 CPU, and other jobs on Ray leave room for 0" in refused.stderr

    script = (
        "import json, layerline, sys\n"
        "config = {'model': sys.argv[1], 'roles': {'whole': {'nodes': 2}}}\n"
        "with layerline.launch(config, ray=sys.argv[2]) as cluster:\n"
        "    scores = cluster.infer('0007.npz').outputs['softmax_out'].tolist()\n"
        "    print(json.dumps([scores, cluster.stats()['nodes']]))\n"
    )
    second = bed.start("python", "-c", script, small_model, bed.ray.address)
    second.log.wait_for("Waiting")
    held = actors(bed.ray, *workers)
    first.process.kill()
    assert_all_end(held)
    scores, nodes = json.loads(second.finish().stdout)
    expected = Whole(small_model)(distinct_input(7))["softmax_out"]
    np.testing.assert_allclose(scores, expected, rtol=1e-4, atol=1e-5)
    assert {node["address"].split(":")[0] for node in nodes} == {worker.ip for worker in workers}


def test_a_node_that_ray_has_no_room_for_ends_the_run_with_the_remedy(bed):
    [worker] = bed.add_workers(1, cpus=1)
    run = bed.run({"whole": {"nodes": 1}}, "--loop", "--wait", 3)
    run.out.wait_for_count(1)
    bed.ray.kill(worker)
    assert "once a host has room for it" in run.finish(1).stderr
    assert "layerline node" not in run.stderr


def test_a_host_without_this_layerline_is_named(bed, tmp_path):
    package = tmp_path / "other" / "layerline"  # Comes before the real one on the host's path.
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("raise ModuleNotFoundError('layerline')")
    [worker] = bed.add_workers(1, cpus=1, PYTHONPATH=str(package.parent))
    remedy = f"Install Layerline {__version__} there, for the Python {sys.prefix}"

    said = bed.run({"whole": {"nodes": 1}}).finish(1).stderr
    assert f"host {worker.ip}: it cannot import Layerline" in said and remedy in said

    (package / "__init__.py").write_text("")
    (package / "release.py").write_text("VERSION = '0.0.1'")
    said = bed.run({"whole": {"nodes": 1}}).finish(1).stderr
    assert f"host {worker.ip}: it has Layerline 0.0.1. {remedy}" in said


def test_each_way_of_failing_to_join_names_its_cause(bed, tmp_path, small_model):
    config = {"model": str(small_model), "roles": {"whole": {"nodes": 1}}}
    (tmp_path / "cluster.yaml").write_text(json.dumps(config))

    def refusal(address, **how):
        return bed.start("layerline", "run", "synthetic", "--ray", address, **how).finish(1).stderr

    sees_no_ray = ("unshare", "--pid", "--fork", "--kill-child", "--mount-proc")
    said = refusal(bed.ray.address, inside=sees_no_ray)
    assert f"ray start --address={bed.ray.address} --num-cpus=0" in said

    other = bed.start("node", "--listen", f"{bed.head.ip}:0", "--insecure").address
    assert f"cannot join Ray at {other}" in refusal(other)


def test_a_run_that_loses_rays_head_ends(bed):
    [worker] = bed.add_workers(1, cpus=1)
    run = bed.run({"whole": {"nodes": 1}}, "--loop")
    run.out.wait_for_count(1)
    held = actors(bed.ray, worker)
    bed.ray.kill(bed.head)
    assert f"The connection to Ray at {bed.ray.address} ended" in run.finish(1, 200).stderr
    assert_all_end(held)


def python_without_openvino(folder):
    """An environment that has all of this one's other packages."""
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/*/site-packages")
    for entry in Path(np.__file__).parents[1].iterdir():
        if entry.is_file():
            shutil.copy(entry, packages)  # Ray rewrites paths in these.
        elif not entry.name.startswith(("openvino", "__pycache__")):
            (packages / entry.name).symlink_to(entry)
    return folder / "bin/python"


def test_a_host_that_lacks_the_engine_gets_it(bed, tmp_path, small_model):
    wheels = tmp_path / "wheels"
    download = [sys.executable, "-m", "pip", "download", "-qd", wheels, *packages_of("openvino")]
    subprocess.run(download, check=True)
    python = python_without_openvino(tmp_path / "slim")
    bed.add_workers(1, cpus=1, python=python, PIP_NO_INDEX="1", PIP_FIND_LINKS=str(wheels))
    run = bed.run({"all": {"nodes": 1}}, hosts={"default": {"engine": "openvino"}}).finish(0)
    assert_right(run.stdout.splitlines(), small_model)
    assert "Ray installs openvino" in run.stderr
    assert "float32, openvino" in run.stderr
