"""A GPU that is asked for is used, or refused. None of this needs a GPU.

The providers keep their state for the life of a process, so each such test has its own.
"""

import os
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec

import pytest

from layerline.engine import devices
from layerline.engine.devices import Adapter, DeviceError
from layerline.engine.ort import OrtEngine
from layerline.errors import MissingExtraError

needs_plugin = pytest.mark.skipif(
    sys.platform != "linux" or not find_spec("onnxruntime_ep_webgpu") or devices._has_cuda(),
    reason="needs Linux and the 'gpu' extra",
)
CARD, SOFTWARE = Adapter("A card", True), Adapter("llvmpipe", False)


def python(code, **variables):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | variables
    command = [sys.executable, "-Pc", code]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.fixture
def vulkan(monkeypatch):
    """Sets what Vulkan lists before software drivers are hidden, and after."""
    monkeypatch.setenv("VK_LOADER_DRIVERS_DISABLE", "theirs")
    devices._webgpu.cache_clear()
    return lambda *lists: monkeypatch.setattr(devices, "vulkan_adapters", iter(lists).__next__)


@pytest.fixture(scope="module")
def software_only():
    adapters = []
    with suppress(OSError):
        adapters = devices.vulkan_adapters()
    if not adapters or any(adapter.is_gpu for adapter in adapters):
        pytest.skip("needs a software Vulkan driver (mesa-vulkan-drivers), and no GPU")
    return adapters


def test_the_cpu_loads_nothing_for_gpus(small_model):
    done = python(
        "import sys, psutil; from layerline.engine import devices, ort\n"
        f"devices.require('cpu'); ort.OrtEngine({str(small_model)!r})\n"
        "print(*sys.modules, *(m.path for m in getattr(psutil.Process(), 'memory_maps', list)()))"
    )
    assert "layerline.engine.devices" in done.stdout
    assert not any(word in done.stdout for word in ("webgpu", "libvulkan", "libcuda"))


def test_without_the_extra_the_error_names_it(monkeypatch, vulkan, small_model):
    monkeypatch.setitem(sys.modules, "onnxruntime_ep_webgpu", None)
    monkeypatch.setattr(devices, "_has_cuda", lambda: False)
    with pytest.raises(MissingExtraError, match="`device: gpu:0` needs the 'gpu' extra"):
        devices.require("gpu:0")
    with pytest.raises(MissingExtraError):
        OrtEngine(small_model, device="gpu:0")


@needs_plugin
def test_a_software_renderer_is_no_gpu_even_if_the_plugin_is_told_to_allow_it(software_only):
    code = "from layerline.engine import devices; devices.require('gpu:0')"
    done = python(code, ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER="1")
    assert f"no GPU, only the software renderer {software_only[0].name}" in done.stderr


@needs_plugin
@pytest.mark.parametrize(
    ("device", "before", "after", "words"),
    [
        ("gpu:0", [], [], "Vulkan finds no GPU. Install the GPU's Vulkan driver"),
        ("gpu:0", [CARD, SOFTWARE], [CARD, SOFTWARE], "could put the software renderer llvmpipe"),
        ("gpu:1", [CARD, CARD], [CARD, CARD], "offers only gpu:0"),
    ],
)
def test_webgpu_is_refused_where_it_could_choose_another_device(
    vulkan, device, before, after, words
):
    vulkan(before, after)
    with pytest.raises(DeviceError, match=words):
        devices.require(device)


@needs_plugin
def test_a_missing_vulkan_loader_is_named(monkeypatch, vulkan, tmp_path):
    load = devices.ctypes.CDLL
    monkeypatch.setattr(devices.ctypes, "CDLL", lambda name: load(str(tmp_path / name)))
    with pytest.raises(DeviceError, match=r"loader is missing.*libvulkan1"):
        devices.require("gpu:0")


@needs_plugin
def test_a_gpu_that_the_plugin_passes_over_is_not_replaced_by_software(software_only):
    done = python(
        "from layerline.engine import devices\n"
        "real = devices.vulkan_adapters\n"
        "devices.vulkan_adapters = lambda: [*real(), devices.Adapter('A card', True)]\n"
        "try: devices.require('gpu:0')\n"
        "except devices.DeviceError as error: print(error, real())"
    )
    assert "Cannot use gpu:0: Failed to get a WebGPU adapter" in done.stdout
    assert done.stdout.endswith(" []\n")


@pytest.mark.parametrize(("count", "words"), [(0, "finds no GPU"), (2, "finds only gpu:0, gpu:1")])
def test_a_cuda_gpu_that_is_absent_is_not_replaced_by_another(monkeypatch, count, words):
    monkeypatch.setattr(devices, "_has_cuda", lambda: True)
    monkeypatch.setattr(devices, "_count_cuda_gpus", lambda: count)
    with pytest.raises(DeviceError, match=words):
        devices.require("gpu:2")


@pytest.mark.skipif(devices._has_cuda(), reason="needs a runtime that cannot load CUDA")
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_does_not_load_is_not_replaced_by_the_cpu(monkeypatch, small_model):
    monkeypatch.setattr(devices, "_has_cuda", lambda: True)
    monkeypatch.setattr(devices, "_count_cuda_gpus", lambda: 1)
    with pytest.raises(DeviceError, match="could not load its CUDAExecutionProvider"):
        OrtEngine(small_model, device="gpu:0")


ON_ANY_ADAPTER = """
from concurrent.futures import ThreadPoolExecutor
import numpy as np, pytest
from layerline.engine import devices
from layerline.engine.ort import OrtEngine
from support.graphs import *

devices._leave_only_gpus_to_vulkan = lambda device: None
devices.require("gpu:0")
graph = classifier().SerializeToString()

def check(number):
    gpu, cpu = OrtEngine(graph, device="gpu:0", lean=number % 2), OrtEngine(graph)
    for rows in (1, 5, 2) * 10:
        frame = {"input": Sketch(number).normal(rows, 3, 16, 16)}
        assert_equal_outputs(gpu.run(frame), cpu.run(frame))

with ThreadPoolExecutor(3) as threads:
    list(threads.map(check, range(6)))

sketch = Sketch()
graph = sketch.model(sketch.add("Det", sketch.input("x", [2, 2]))).SerializeToString()
with pytest.raises(devices.DeviceError, match="none of these layers' operators"):
    OrtEngine(graph, device="gpu:0")
"""


@needs_plugin
@pytest.mark.slow
def test_webgpu_computes_what_the_cpu_does_from_several_threads():
    done = python(ON_ANY_ADAPTER)
    if "No supported adapters" in done.stderr:
        pytest.skip("needs a GPU, or a lavapipe newer than Debian 12's named in VK_DRIVER_FILES")
    assert done.returncode == 0, done.stderr
