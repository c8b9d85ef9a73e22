"""OpenVINO as an Engine, on the CPU."""

import io
import math
import re
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from ..core.values import Array, Tensors
from ..errors import ConfigError
from .base import CancelToken, EngineError, EngineSpec

_NEVER_IMPORTED = ("openvino_telemetry", "openvino.tools.ovc")
"""`import openvino` would import its converter, which reports that to its makers."""

_HINTS = {"bf16": "bf16", "fp16": "f16", "float32": "f32"}
_KEPT_TYPES = re.compile(r"f16|f32|[iu](8|16|32|64)|boolean")
"""It would compute float64 in float32, and gives the narrow types in arrays of other types."""
_MOST_SHAPES = 4096
_RESULT_SUFFIX = "/sink_port_0"
_OTHER_ENGINE = "Give this node `engine: onnxruntime`."


@cache
def _core() -> Any:
    for name in _NEVER_IMPORTED:
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    import openvino

    return openvino.Core()


@cache
def _onnx_reader() -> Any:
    """`read_model` goes by a file's suffix, and a slice's file has none."""
    _core()
    from openvino.frontend import FrontEndManager

    return FrontEndManager().load_by_framework("onnx")


def arithmetic(spec: EngineSpec) -> str:
    if spec.device != "cpu":
        raise ConfigError(
            f"`engine: openvino` computes on the CPU only, but `device` is {spec.device}. "
            + _OTHER_ENGINE
        )
    try:
        abilities = _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    except (ImportError, RuntimeError) as error:
        raise ConfigError(
            f"OpenVINO does not load: {_plain_words(error)}. {_OTHER_ENGINE}"
        ) from None
    kinds = ("bf16", "fp16") if spec.half else ()
    return next((kind for kind in kinds if kind.upper() in abilities), "float32")


def load(
    graph: Path | bytes, spec: EngineSpec, spin: bool, lean: bool, profile: Path | None
) -> "OpenVinoEngine":
    return OpenVinoEngine(graph, spec.threads, arithmetic(spec), profiles=profile is not None)


class OpenVinoEngine:
    """A run that ends midway spoils the compiled model: later ones may give wrong values without
    an error. So it is compiled again after one, and runs take turns.
    """

    def __init__(self, graph: Path | bytes, threads: int, floats: str, profiles: bool) -> None:
        self._settings = {
            # Left to itself, it lowers the precision wherever the processor can.
            "INFERENCE_PRECISION_HINT": _HINTS[floats],
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_HYPER_THREADING": bool(threads),
            "NUM_STREAMS": "1",
            "ENABLE_CPU_PINNING": False,  # Or all the nodes of a host take its first cores.
            "PERF_COUNT": profiles,
        }
        self._lock = threading.Lock()
        self._good_shapes = set[tuple[tuple[int, ...], ...]]()
        source = io.BytesIO(graph) if isinstance(graph, bytes) else str(graph)
        try:
            self._model = model = _onnx_reader().convert(_onnx_reader().load(source))
            self.inputs = tuple(each.get_friendly_name() for each in model.get_parameters())
            self.outputs = tuple(
                each.get_friendly_name().removesuffix(_RESULT_SUFFIX)
                for each in model.get_results()
            )
            _require_kept_types([*self.inputs, *self.outputs], [*model.inputs, *model.outputs])
            self._request = self._compile()
        except Exception as error:  # Its exception classes share no narrower base.
            raise EngineError(
                f"OpenVINO refuses it: {_plain_words(error)}. {_OTHER_ENGINE}"
            ) from None

    def run_in_place(
        self,
        tensors: Tensors,
        updates: Mapping[str, str],
        fresh: Sequence[str],
        cancel: CancelToken | None = None,
    ) -> dict[str, Array]:
        raise EngineError("OpenVINO keeps no state between frames.")

    def run(self, tensors: Tensors, cancel: CancelToken | None = None) -> dict[str, Array]:
        if lacking := [name for name in self.inputs if name not in tensors]:
            raise EngineError(f"the input '{lacking[0]}' is missing.")
        arrays = [tensors[name] for name in self.inputs]
        try:
            with self._lock:
                self._check_shapes(tuple(array.shape for array in arrays))
                return dict(zip(self.outputs, self._infer(arrays, cancel), strict=True))
        except Exception as error:
            raise EngineError(_plain_words(error)) from None

    def end_profile(self, skipped_runs: int) -> dict[str, float]:
        """It keeps only the mean of all runs."""
        timed = self._request.profiling_info
        return {each.node_name: each.real_time.total_seconds() * 1000 for each in timed}

    def close(self) -> None:
        self._model = self._request = None

    def _compile(self) -> Any:
        started = time.monotonic()
        request = _core().compile_model(self._model, "CPU", self._settings).create_infer_request()
        self._compile_ms = math.ceil((time.monotonic() - started) * 1000)
        return request

    def _check_shapes(self, shapes: tuple[tuple[int, ...], ...]) -> None:
        """Its kernels trust open sizes: a dense layer would read a row of any length."""
        if shapes in self._good_shapes:
            return
        for name, port, shape in zip(self.inputs, self._model.inputs, shapes, strict=True):
            declared = port.get_partial_shape()
            if not declared.compatible(type(declared)(list(shape))):
                raise EngineError(f"'{name}' has the shape {list(shape)}, but {declared} is needed")
        self._model.clone().reshape(dict(enumerate(map(list, shapes))))
        if len(self._good_shapes) >= _MOST_SHAPES:
            self._good_shapes.clear()
        self._good_shapes.add(shapes)

    def _infer(self, arrays: list[Array], cancel: CancelToken | None) -> list[Array]:
        if cancel and cancel.is_cancelled:
            raise EngineError("the run was cancelled")
        request, self._request = self._request or self._compile(), None
        # Not `infer`, which cannot be cancelled.
        request.start_async(arrays, share_inputs=True)
        # A run that ends sooner than another compilation would is cheaper to finish.
        while not request.wait_for(self._compile_ms):
            if cancel and cancel.is_cancelled:
                request.cancel()
        self._request = request
        return [tensor.data.copy() for tensor in request.output_tensors]


def _require_kept_types(names: list[str], ports: list[Any]) -> None:
    for name, port in zip(names, ports, strict=True):
        if not _KEPT_TYPES.fullmatch(kind := port.get_element_type().get_type_name()):
            raise EngineError(f"it cannot keep '{name}' as {kind}")


def _plain_words(error: Exception) -> str:
    """OpenVINO's message, less its C++ file names and failed conditions."""
    text = re.sub(r"(Exception from|Check '.*?' failed at) \S+:\d+:?", "", str(error))
    return " ".join(text.split())[:500].rstrip(".")
