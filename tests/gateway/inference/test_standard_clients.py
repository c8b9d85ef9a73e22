"""Unmodified tritonclient."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support.gateway import Gateway, two_roles
from support.graphs import Sketch, Whole, distinct_input, save
from support.processes import PATIENCE_S

pytestmark = pytest.mark.slow

TRITON = Path(sys.prefix) / "triton/bin/python"

needs_triton = pytest.mark.skipif(
    not TRITON.exists(), reason="`make test-all` installs tritonclient"
)


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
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
