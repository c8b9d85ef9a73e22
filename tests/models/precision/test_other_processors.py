"""int8 on real nodes under QEMU, whose processors lack the instructions that sum bytes safely."""

import platform
import shutil
import sys
import zipfile

import numpy as np
import pytest

import layerline
from layerline.deploy.wheel import own_wheel
from layerline.deploy.wheelhouse import Target, wheels_for
from support.graphs import Sketch, save
from support.lowering import (
    convolution,
    encoder,
    relative_error,
    residual_net,
    scene,
    tokens,
    write_frames,
)
from support.systemd_hosts import ROOTS

ARM_ROOT = ROOTS / "bookworm-arm64"
START_A_NODE = ("-Pm", "layerline", "node", "--listen", "127.0.0.1:0", "--threads", "1")

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(1800),
    pytest.mark.skipif(
        not (shutil.which("qemu-aarch64") and ARM_ROOT.exists() and platform.machine() == "x86_64"),
        reason="needs x86-64, and .ci/install-test-hosts",
    ),
]


def largest_products():
    """Every weight and every value is at the top of its range, where sums overflow first."""
    sketch = Sketch()
    x = sketch.add("Relu", convolution(sketch, sketch.input("input", [1, 3, 16, 16]), 3, 16, "a"))
    x = sketch.add("Clip", x, np.float32(0), np.float32(0.1))
    for name, group in (("full", 1), ("depthwise", 16), ("again", 1)):
        kernel = np.full((16, 16 // group, 3, 3), group / 144, np.float32)
        x = sketch.add("Relu", sketch.add("Conv", x, kernel, name=name, group=group))
    x = sketch.add("Flatten", sketch.add("Conv", x, sketch.normal(4, 16, 1, 1), name="last"))
    return sketch.model(x)


def x86_without_vnni(processes):
    emulator = ("qemu-x86_64", "-cpu", "Haswell")
    return processes.start(sys.executable, *START_A_NODE, prefix=emulator)


def cortex_a53(processes):
    wheel, site = own_wheel(processes.folder), processes.folder / "site"
    zipfile.ZipFile(wheel).extractall(site)
    with zipfile.ZipFile(wheels_for(wheel, Target("aarch64", "3.11.2", "2.36"))) as wheels:
        for name in wheels.namelist():
            zipfile.ZipFile(wheels.open(name)).extractall(site)
    emulator = ("qemu-aarch64", "-cpu", "cortex-a53", "-L", ARM_ROOT)
    python = ARM_ROOT / "usr/bin/python3.11"
    paths = {"PYTHONPATH": str(site), "PYTHONHOME": str(ARM_ROOT / "usr")}
    return processes.start(python, *START_A_NODE, prefix=emulator, **paths)


@pytest.mark.parametrize("start", [x86_without_vnni, cortex_a53])
def test_the_results_are_those_of_this_processor(processes, nodes, start):
    emulated, folder = start(processes).address, processes.folder
    lowering = {"precision": "int8", "calibration": str(write_frames(folder / "known", range(30)))}
    for build, make in ((residual_net, scene), (largest_products, scene), (encoder, tokens)):
        model, frames = save(build(), folder / "m.onnx"), [*map(make, range(100, 120))]
        outputs = []
        for node in (nodes[0], emulated):
            config = {"model": str(model), "roles": {"whole": {"nodes": [node]}}, **lowering}
            with layerline.connect(config) as cluster:
                outputs.append([result.outputs for result in cluster.map(frames)])
                assert cluster.stats()["nodes"][0]["precision"] == "int8"
        for native, other in zip(*outputs, strict=True):
            assert relative_error(other, native) < 0.005, build.__name__
            if build is residual_net:
                assert other["fc2_out"].argmax() == native["fc2_out"].argmax()
    shutil.rmtree(folder / "site", ignore_errors=True)
