"""The manual's installs, in a copy of the checkout and an environment of their own."""

import re
import shlex
import shutil

import pytest

from support import CHECKOUT
from support.network import needs_namespaces
from support.processes import BIN

from .excuses import is_install
from .pages import PAGES
from .terminal import Terminal

pytestmark = [pytest.mark.slow, needs_namespaces, pytest.mark.timeout(1800)]


@pytest.mark.usefixtures("downloaded_weights")
def test_the_demo_and_every_install_work_in_a_fresh_copy(tmp_path, own_machine):
    not_cloned = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build")
    clone = shutil.copytree(CHECKOUT, tmp_path / "clone", ignore=not_cloned)
    commands = [text for page in PAGES for text in page.written_in("sh") if is_install(text)]
    with Terminal(tmp_path, clone) as terminal:
        terminal.forget("PYTHONPATH", "PYTHONSAFEPATH", "MAKEFLAGS")
        # The demo's ports are fixed, but pip needs its index.
        terminal.enter("make .venv/.demo .venv/.chat")
        for command in dict.fromkeys(text.partition(" #")[0].strip() for text in commands):
            terminal.enter(command, own_machine if command.startswith("make") else ())
        terminal.enter('test "$(command -v layerline)" = "$PWD/.venv/bin/layerline"')
        terminal.enter("layerline run sample --monitor 127.0.0.1:8000", own_machine)
    assert len(re.findall("coffee.png +espresso", terminal.printed)) == 2
    assert "scatter" in terminal.printed
    assert "does not provide the extra" not in terminal.printed


@pytest.mark.usefixtures("downloaded_weights")
def test_the_demo_of_vgg16_runs_without_its_download(tmp_path, own_machine):
    """With this environment's TensorFlow, in place of a second install."""
    with Terminal(tmp_path, CHECKOUT) as terminal:
        installed = f"--assume-old=.venv/.keras BIN={shlex.quote(str(BIN))}"
        terminal.enter(f"make demo-vgg16 WEIGHTS=random {installed}", own_machine)
    assert "sample/coffee.png" in terminal.printed
    assert "3 frames." in terminal.printed
