import shutil

import pytest
import yaml

from support.processes import Processes

from . import STORED


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """The working folder, which holds a copy of all that release 1 stored."""
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="package")
def pair(tmp_path_factory):
    """The addresses of two running nodes."""
    with Processes(tmp_path_factory.mktemp("pair")) as started:
        yield [node.address for node in started.nodes(2)]


@pytest.fixture
def feed(stored, processes, pair):
    """Runs `initializer` with a stored config, on running nodes in place of its counts."""

    def run(config, *arguments, status=0, **env):
        settings = yaml.safe_load((stored / config).read_bytes())
        for role, address in zip(settings["roles"].values(), pair, strict=False):
            role["nodes"] = [address]
        processes.config(settings)
        return processes.start("initializer", *arguments, **env).finish(status)

    return run
