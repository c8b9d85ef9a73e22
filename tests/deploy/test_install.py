"""The product as a user gets it: in a fresh venv, with no checkout to fall back on."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from support import CHECKOUT
from support.processes import free_addresses

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def run(*command, folder):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_of_what_git_would_hold(source):
    wanted = ("--cached", "--others", "--exclude-standard")
    for name in run("git", "ls-files", "-z", *wanted, folder=CHECKOUT).split("\0"):
        if (CHECKOUT / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, source / name)


def wheel(source):
    run(sys.executable, "-Pm", "build", "--wheel", source, folder=source.parent)
    [built] = (source / "dist").glob("*.whl")
    return f"{built}[demo]"


def git_url(source):
    author = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    for command in (["init"], ["add", "."], [*author, "commit", "--message", "All"]):
        run("git", *command, folder=source)
    return f"layerline[demo] @ git+file://localhost{source}"  # pip 23 needs the host's name.


@pytest.mark.skipif(not (CHECKOUT / ".git").exists(), reason="needs a git checkout")
@pytest.mark.parametrize("requirement", [wheel, git_url])
def test_a_fresh_install_labels_the_sample_rightly(tmp_path, requirement):
    source, venv, home = tmp_path / "source", tmp_path / "venv", tmp_path / "home"
    home.mkdir()
    copy_of_what_git_would_hold(source)
    run(sys.executable, "-m", "venv", venv, folder=home)
    run(venv / "bin/pip", "install", "--no-compile", requirement(source), folder=home)
    shutil.rmtree(source)
    where = run(
        venv / "bin/python", "-c", "import layerline; print(layerline.__file__)", folder=home
    )
    assert where.startswith(str(venv))

    run(venv / "bin/layerline", "init", folder=home)
    config = (home / "cluster.yaml").read_text()
    for port, address in enumerate(free_addresses(5), 7101):
        config = config.replace(f"127.0.0.1:{port}", address)
    (home / "cluster.yaml").write_text(config)
    lines = run(venv / "bin/layerline", "run", "sample", "--output", "-", folder=home).splitlines()
    best = {line["source"]: line["top"][0]["label"] for line in map(json.loads, lines)}
    assert best["sample/chelsea.png"] in ("Egyptian cat", "tabby", "tiger cat")
    assert best["sample/coffee.png"] == "espresso"
    shutil.rmtree(venv)
