"""Release 1 itself, installed from this repository's history, in a cluster with today's code."""

import json
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest

import layerline
from support import CHECKOUT
from support.graphs import Whole, assert_equal_outputs, save
from support.lowering import relative_error, residual_net, scene, write_frames
from support.processes import BIN

from . import COMMIT, VERSION
from .reference import PICTURES, TINY, outputs_of

pytestmark = pytest.mark.slow

FRAMES = 24
KEY = ("--key", "cluster.key")
IMPORT_EVERYTHING = """
import json, sys, layerline.api, layerline.cli.feed, layerline.cli.main, layerline.cli.node
files = [module.__file__ for name, module in sys.modules.items() if name.startswith("layerline")]
hooks = [name for name in sys.modules if name.startswith("__editable__")]
print(json.dumps([layerline.__version__, files, hooks]))
"""


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """The scripts' folder of an environment that has release 1, and borrows today's libraries."""
    git = ["git", "-C", CHECKOUT]
    if not shutil.which("git") or subprocess.call([*git, "cat-file", "-e", COMMIT]):
        pytest.skip(
            f"this copy lacks release 1's commit, {COMMIT[:7]}; try `git fetch --unshallow`"
        )
    folder = tmp_path_factory.mktemp("release_1")
    source, python = folder / "source.tar.gz", folder / "venv" / "bin" / "python"
    subprocess.run([*git, "archive", "--prefix=source/", "-o", source, COMMIT], check=True)
    venv.create(folder / "venv", symlinks=True)
    pip = [sys.executable, "-Pm", "pip", "--python", python]
    subprocess.run([*pip, "install", "--quiet", "--no-deps", source], check=True, cwd=folder)
    # Python runs no .pth file of a folder that is added this way, so the hook of today's editable
    # install stays out.
    [packages] = folder.glob("venv/lib/*/site-packages")
    libraries = [path for path in sys.path if path.endswith("-packages")]
    (packages / "libraries.pth").write_text("\n".join(libraries))
    return python.parent


@pytest.fixture
def start(old, stored, processes):
    """Starts a command of the release `old` or `new`. Each process has a cache of its own."""
    caches = iter(range(100))

    def started(release, *arguments, cache=None):
        script = {"old": old, "new": BIN}[release] / "layerline"
        cache = stored / (cache or f"cache{next(caches)}")
        return processes.start(script, *arguments, LAYERLINE_CACHE=str(cache), PYTHONPATH="")

    return started


def test_the_old_side_runs_only_the_old_code(old, processes):
    run = processes.start(old / "python", "-Pc", IMPORT_EVERYTHING, PYTHONPATH="").finish()
    version, files, hooks = json.loads(run.stdout)
    assert (version, hooks) == (VERSION, [])
    assert len(files) > 100
    assert all(Path(file).is_relative_to(old.parent) for file in files)


@pytest.mark.parametrize(
    ("initializer", "releases"),
    [
        ("new", "old old old old"),
        ("old", "new new new new"),
        ("new", "old new new old"),
        ("old", "new old old new"),
    ],
)
def test_a_cluster_of_both_releases_computes_rightly(
    stored, processes, start, initializer, releases
):
    nodes = [start(each, "node", "--listen", "127.0.0.1:0", *KEY) for each in releases.split()]
    a, b, c, d = addresses = [node.address for node in nodes]
    # In a mixed cluster, each codec and each join has links from old to new and from new to old.
    layouts = {
        "exact": {
            "tiled": {"until": "block1", "tiles": [c, d]},
            "front": {"until": "flatten", "nodes": [a, b], "compress": "lossless", "batch": 4},
            "fc1": {"until": "fc1", "shards": [c, d]},
            "rest": {"nodes": [a, b]},
        },
        "lossy": {
            "front": {"until": "flatten", "nodes": [a, b], "compress": "q8"},
            "fc1": {"until": "fc1", "shards": [c, d], "compress": "fp16"},
            "rest": {"nodes": [a, b]},
        },
    }
    for name, roles in layouts.items():
        processes.config(TINY | {"key": "cluster.key", "roles": roles})
        start(
            *(initializer, "initializer", "pictures", "--loop", "--frames", FRAMES, "--timings"),
            *("--output", f"{name}.jsonl", "--save-tensors", name, "--stats", f"{name}.json"),
        ).finish()
        lines = [json.loads(line) for line in (stored / f"{name}.jsonl").read_bytes().splitlines()]
        assert [line["frame"] for line in lines] == list(range(FRAMES))
        assert {hop["node"] for line in lines for hop in line["hops"]} == set(addresses)
        assert json.loads((stored / f"{name}.json").read_bytes())["replayed"] == 0
        for frame in range(FRAMES):
            expected = outputs_of(PICTURES[frame % len(PICTURES)])
            with np.load(stored / name / f"{frame:06}.npz") as tensors:
                assert_equal_outputs(
                    dict(tensors), expected, atol=0.01 if name == "lossy" else 1e-5
                )
                if name == "lossy":
                    assert not np.allclose(tensors["softmax_out"], expected["softmax_out"], 0, 1e-6)

    table = start(initializer, "status").finish().stdout.splitlines()
    for address, release in zip(addresses, releases.split(), strict=True):
        [row] = [line.split() for line in table if line.split()[:1] == [address]]
        assert (VERSION if release == "old" else layerline.__version__) in row


@pytest.mark.parametrize(("planner", "release"), [("new", "old"), ("old", "new")])
def test_one_release_measures_and_plans_for_the_others_nodes(processes, start, planner, release):
    nodes = [start(release, "node", "--listen", "127.0.0.1:0", *KEY) for _ in range(2)]
    processes.config(TINY | {"key": "cluster.key", "nodes": [node.address for node in nodes]})
    run = start(planner, "initializer", PICTURES[0], "--output", "-", cache="own").finish()
    best = outputs_of(PICTURES[0])["softmax_out"].max()
    assert json.loads(run.stdout)["top"][0]["score"] == pytest.approx(best, 1e-4)
    [measurements] = processes.folder.glob("own/*/measurements/*.yaml")
    assert "not timed" not in measurements.read_text()


def test_an_upgraded_node_still_has_the_slices_of_its_cache(processes, start):
    def push_to(release):
        node = start(release, "node", "--listen", "127.0.0.1:0", cache="kept")
        processes.config(TINY | {"roles": {"whole": {"nodes": [node.address]}}})
        return start("old", "push").finish().stdout

    assert "up to date" not in push_to("old")
    assert "up to date" in push_to("new")


def test_an_old_node_runs_int8_and_is_refused_for_what_it_would_ignore(processes, start):
    node = start("old", "node", "--listen", "127.0.0.1:0")
    model = save(residual_net(), processes.folder / "net.onnx")
    write_frames(processes.folder / "frames", range(12))
    roles = {"front": {"until": "pool", "compress": "q4"}, "back": {}}
    config = {
        "model": str(model),
        "roles": {name: role | {"nodes": [node.address]} for name, role in roles.items()},
    }
    processes.config(config | {"precision": "int8", "calibration": "frames"})
    start("new", "initializer", "frames", "--save-tensors", "out").finish()
    with np.load(processes.folder / "out/000003.npz") as outputs:
        assert 0.001 < relative_error(dict(outputs), Whole(model)(scene(3))) < 0.2

    for settings, asked in (
        ({"precision": "half"}, "precision: half"),
        ({"hosts": {"default": {"engine": "openvino"}}}, "engine: openvino"),
    ):
        processes.config(config | settings)
        for command in (("initializer", "frames"), ("status",)):
            run = start("new", *command).finish(1)
            said = " ".join((run.stdout + run.stderr).split())
            assert re.search(rf"{node.address}.* too old for `{asked}`.*`pip install ", said)


def test_an_old_node_is_refused_for_a_language_model(processes, start, tiny_llama):
    node = start("old", "node", "--listen", "127.0.0.1:0")
    processes.config({"model": str(tiny_llama), "roles": {"whole": {"nodes": [node.address]}}})
    said = " ".join(start("new", "chat", "Hi").finish(1).stderr.split())
    assert re.search(rf"{node.address}.* too old for a language model.*`pip install ", said)
