"""Unmodified tritonclient, and the guide's own commands."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from PIL import Image

from support.gateway import Gateway, two_roles
from support.graphs import Sketch, Whole, distinct_input, save
from support.processes import BIN, PATIENCE_S

pytestmark = pytest.mark.slow

TRITON = Path(sys.prefix) / "triton/bin/python"
GUIDE = (Path(__file__).parents[2] / "docs/serving.md").read_text()

needs_triton = pytest.mark.skipif(
    not TRITON.exists(), reason="`make test-all` installs tritonclient"
)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def echo():
    sketch = Sketch()
    words, counts = sketch.input("words", [1, 2], object), sketch.input("counts", [2], np.int64)
    return sketch.model(
        sketch.add("Identity", words, name="said"), sketch.add("Identity", counts, name="counted")
    )


@needs_triton
def test_tritonclient_gets_the_uncut_models_outputs_and_the_right_errors(processes, small_model):
    (models := processes.folder / "models").mkdir()
    save(echo(), models / "echo.onnx")
    processes.config(two_roles(small_model))
    gateway = Gateway(processes, "--models", models)
    assert gateway.load("echo").status == 200
    batch = np.concatenate([distinct_input(number)["input"] for number in range(5)])
    [(output, expected)] = Whole(small_model)({"input": batch}).items()
    np.savez(file := processes.folder / "arrays.npz", input=batch, expected=expected, output=output)
    script = Path(__file__).with_name("with_tritonclient.py")
    for protocol, address in (("http", gateway.http), ("grpc", gateway.grpc)):
        assert run(TRITON, "-I", script, protocol, address, file) == "All held\n"
    gateway.stop()


@needs_triton
@pytest.mark.timeout(400)
def test_the_guides_commands_work(processes, small_model):
    """A block that ends in `layerline serve` starts the gateway for those after it."""
    folder, gateway, printed = processes.folder, None, ""
    Image.fromarray(skimage.data.chelsea()).save(folder / "cat.jpg")
    (folder / "small.onnx").write_bytes(small_model.read_bytes())
    processes.config({"model": "resnet18", "roles": two_roles("")["roles"]})
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "no_proxy": "*"}
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", GUIDE, re.DOTALL):
        if gateway:
            block = block.replace("127.0.0.1:8000", gateway.http)
            block = block.replace("127.0.0.1:8001", gateway.grpc)
        before, serve, options = block.partition("layerline serve")
        if language == "python":
            printed += run(TRITON, "-I", "-c", block, cwd=folder, env=environment)
        else:
            printed += run("bash", "-ec", before, cwd=folder, env=environment)
        if serve:
            if gateway:
                gateway.stop()
            gateway = Gateway(processes, *options.split())
    gateway.stop()
    assert '"error"' not in printed, printed
    labels = re.findall(r'"top": \[\{"class": \d+, "label": "([^"]*)"', printed)
    assert len(labels) == GUIDE.count("@cat.jpg") > 0
    assert set(labels) <= {"tabby", "tiger cat", "Egyptian cat"}, printed
    for expected in ("(1, 1000)", '{"stage": "push"', '"state":"UNLOADED"'):
        assert expected in printed
