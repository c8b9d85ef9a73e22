"""Opening an ONNX Runtime session on the device that was asked for, and on no other.

Left to itself, the runtime carries on with the CPU when a GPU's provider does not load, and its
WebGPU plugin takes a software renderer for a GPU. Both would look like a slow GPU.
"""

import ctypes
import os
import sys
import threading
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, NamedTuple

import onnxruntime as ort

from ..errors import ConfigError, MissingExtraError

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_WEBGPU = "WebGpuExecutionProvider"
_CUDA_OPTIONS = {
    "use_tf32": "0",  # It keeps 10 bits of a float, so results would differ from a CPU's.
    "cudnn_conv_algo_search": "HEURISTIC",  # Or each new size of batch pauses for a search.
}
_SOFTWARE_DRIVERS = "*lvp*,*swiftshader*"
_WEBGPU_TURN = threading.RLock()


class DeviceError(ConfigError):
    """This machine cannot compute on the device that was asked for."""

    def __init__(self, device: str, cause: str, remedy: str) -> None:
        super().__init__(f"Cannot use {device}: {cause}. {remedy}, or use `device: cpu`.")


class Adapter(NamedTuple):
    name: str
    is_gpu: bool


def require(device: str) -> None:
    """Raises unless this machine can compute on `device`, which is `cpu` or `gpu:N`."""
    if device == "cpu":
        return
    from onnxruntime.datasets import get_example

    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        with turn(device):
            open_session(get_example("sigmoid.onnx"), options, device)
    except ConfigError:
        raise
    except Exception as error:  # Its exception classes share no narrower base.
        cause = " ".join(str(error).split()).rpartition(" was false. ")[2].rstrip(".")
        raise DeviceError(device, cause, "Update the GPU's driver") from None


def turn(device: str) -> AbstractContextManager[object]:
    """To be held while a session is made or run: two at once crash the WebGPU plugin."""
    return nullcontext() if device == "cpu" or _has_cuda() else _WEBGPU_TURN


def open_session(graph: Any, options: Any, device: str, **more: Any) -> Any:
    """Single operators that a GPU's provider lacks run on the CPU, but never a whole graph."""
    if device == "cpu":
        return ort.InferenceSession(graph, options, [_CPU], enable_fallback=False, **more)
    number, provider = int(device.removeprefix("gpu:")), _CUDA if _has_cuda() else _WEBGPU
    if provider == _CUDA:
        _require_cuda_gpu(device, number)
        more["providers"] = [(_CUDA, {"device_id": str(number), **_CUDA_OPTIONS})]
    else:
        gpu = _webgpu(device, number)
        options.add_provider_for_devices([gpu], {"powerPreference": "high-performance"})
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = ort.InferenceSession(graph, options, enable_fallback=False, **more)
    if provider not in session.get_providers():
        raise DeviceError(
            device,
            f"ONNX Runtime could not load its {provider}",
            'Install the libraries that it needs (for CUDA, "onnxruntime-gpu[cuda,cudnn]")',
        )
    used = {part.ep_name for part in session.get_provider_graph_assignment_info()}
    if used == {_CPU}:
        cause = f"{provider} has none of these layers' operators for their types"
        raise DeviceError(device, cause, "Give this node other layers")
    return session


def _has_cuda() -> bool:
    return _CUDA in ort.get_available_providers()


def _require_cuda_gpu(device: str, number: int) -> None:
    count = _count_cuda_gpus()
    if not count:
        cause = "onnxruntime-gpu is installed, but CUDA finds no GPU or no driver"
        raise DeviceError(device, cause, "See that `nvidia-smi` lists the GPU")
    if number >= count:
        present = ", ".join(f"gpu:{other}" for other in range(count))
        raise DeviceError(device, f"CUDA finds only {present}", "Choose from those")
    ort.preload_dlls()  # CUDA's libraries may have come from pip.


def _count_cuda_gpus() -> int:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value


@cache
def _webgpu(device: str, number: int) -> Any:
    try:
        import onnxruntime_ep_webgpu as plugin
    except ImportError:
        raise MissingExtraError(f"`device: {device}`", "gpu") from None
    if sys.platform == "linux":
        _leave_only_gpus_to_vulkan(device)
    if number:
        raise DeviceError(
            device,
            "the WebGPU plugin offers only gpu:0, which is the fastest GPU that it finds",
            "To choose among NVIDIA GPUs, install onnxruntime-gpu in place of onnxruntime",
        )
    gpus = _registered(plugin.get_library_path())
    if sys.platform != "linux":
        gpus = [gpu for gpu in gpus if gpu.device.type == ort.OrtHardwareDeviceType.GPU]
    if not gpus:
        raise DeviceError(device, "ONNX Runtime finds no GPU", "Install the GPU's driver")
    return gpus[0]


@cache
def _registered(library: str) -> list[Any]:
    if sys.platform == "linux":
        # The runtime's own search can miss a GPU that Vulkan has, and this skips that search.
        os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    ort.set_default_logger_severity(3)  # It would warn of the above.
    ort.register_execution_provider_library("webgpu", library)
    return [found for found in ort.get_ep_devices() if found.ep_name == _WEBGPU]


def _leave_only_gpus_to_vulkan(device: str) -> None:
    """The plugin takes a software adapter if it dislikes the GPU, so it must not see one."""
    try:
        adapters = vulkan_adapters()
    except OSError:
        remedy = "Install it (libvulkan1 on Debian) and the GPU's Vulkan driver"
        raise DeviceError(device, "the Vulkan loader is missing", remedy) from None
    if not any(adapter.is_gpu for adapter in adapters):
        names = " and ".join(adapter.name for adapter in adapters)
        raise DeviceError(
            device,
            "Vulkan finds no GPU" + (f", only the software renderer {names}" if names else ""),
            "Install the GPU's Vulkan driver (NVIDIA's own, or mesa-vulkan-drivers) and let this "
            "user open /dev/dri",
        )
    hidden = [os.environ.get("VK_LOADER_DRIVERS_DISABLE"), _SOFTWARE_DRIVERS]
    os.environ["VK_LOADER_DRIVERS_DISABLE"] = ",".join(filter(None, hidden))
    for adapter in vulkan_adapters():
        if not adapter.is_gpu:
            raise DeviceError(
                device,
                f"Vulkan could put the software renderer {adapter.name} in the GPU's place",
                "Set VK_ICD_FILENAMES to the GPU's file in /usr/share/vulkan/icd.d",
            )


def vulkan_adapters() -> list[Adapter]:
    """Raises OSError if Vulkan is not installed. The plugin has no way to list them."""
    vulkan, instance = ctypes.CDLL("libvulkan.so.1"), ctypes.c_void_p()
    request = (ctypes.c_uint32 * 16)(1)  # A VkInstanceCreateInfo with only its type set.
    if vulkan.vkCreateInstance(request, None, ctypes.byref(instance)):
        return []
    count, handles = ctypes.c_uint32(64), (ctypes.c_void_p * 64)()
    has_failed = vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles) < 0
    adapters = []
    for handle in [] if has_failed else handles[: count.value]:
        # VkPhysicalDeviceProperties: four words, the kind, a name of 256 bytes, then limits.
        properties = (ctypes.c_uint32 * 512)()
        vulkan.vkGetPhysicalDeviceProperties(ctypes.c_void_p(handle), properties)
        name = bytes(properties)[20:276].partition(b"\0")[0].decode(errors="replace")
        adapters.append(Adapter(name, properties[4] in (1, 2, 3)))  # Built in, a card, virtual.
    vulkan.vkDestroyInstance(instance, None)
    return adapters
