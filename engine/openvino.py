"""OpenVINO as an Engine, on the CPU."""

import io
import re
import sys
import threading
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
    def __init__(self, graph: Path | bytes, threads: int, floats: str, profiles: bool) -> None:
        settings = {
            # Left to itself, it lowers the precision wherever the processor can.
            "INFERENCE_PRECISION_HINT": _HINTS[floats],
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_HYPER_THREADING": bool(threads),
            "NUM_STREAMS": "1",
            "ENABLE_CPU_PINNING": False,  # Or all the nodes of a host take its first cores.
            "PERF_COUNT": profiles,
        }
        source = io.BytesIO(graph) if isinstance(graph, bytes) else str(graph)
        try:
            model = _onnx_reader().convert(_onnx_reader().load(source))
            self.inputs = tuple(each.get_friendly_name() for each in model.get_parameters())
            self.outputs = tuple(
                each.get_friendly_name().removesuffix(_RESULT_SUFFIX)
                for each in model.get_results()
            )
            _require_kept_types([*self.inputs, *self.outputs], [*model.inputs, *model.outputs])
            self._compiled = _core().compile_model(model, "CPU", settings)
        except Exception as error:  # Its exception classes share no narrower base.
            raise EngineError(
                f"OpenVINO refuses it: {_plain_words(error)}. {_OTHER_ENGINE}"
            ) from None
        self._requests: dict[int, Any] = {}
        """By thread: both of a node's workers may run one slice."""

    def run(self, tensors: Tensors, cancel: CancelToken | None = None) -> dict[str, Array]:
        if lacking := [name for name in self.inputs if name not in tensors]:
            raise EngineError(f"the input '{lacking[0]}' is missing.")
        thread = threading.get_ident()
        try:
            if (request := self._requests.get(thread)) is None:
                request = self._requests[thread] = self._compiled.create_infer_request()
            # Not `infer`, which cannot be cancelled.
            request.start_async([tensors[name] for name in self.inputs], share_inputs=True)
            if cancel:
                cancel.on_cancel(request.cancel)
            request.wait()
            arrays = [tensor.data.copy() for tensor in request.output_tensors]
        except Exception as error:
            # After a cancelled run, it would give the next frame outputs of this one's shapes.
            self._requests.pop(thread, None)
            raise EngineError(_plain_words(error)) from None
        finally:
            if cancel:
                cancel.on_cancel(lambda: None)  # The request goes on to other frames.
        return dict(zip(self.outputs, arrays, strict=True))

    def end_profile(self, skipped_runs: int) -> dict[str, float]:
        """It keeps only the mean of all runs."""
        timed = self._requests[threading.get_ident()].profiling_info
        return {each.node_name: each.real_time.total_seconds() * 1000 for each in timed}

    def close(self) -> None:
        self._requests.clear()
        self.__dict__.pop("_compiled", None)


def _require_kept_types(names: list[str], ports: list[Any]) -> None:
    for name, port in zip(names, ports, strict=True):
        if not _KEPT_TYPES.fullmatch(kind := port.get_element_type().get_type_name()):
            raise EngineError(f"it cannot keep '{name}' as {kind}")


def _plain_words(error: Exception) -> str:
    """OpenVINO's message, less its C++ file names and failed conditions."""
    text = re.sub(r"(Exception from|Check '.*?' failed at) \S+:\d+:?", "", str(error))
    return " ".join(text.split())[:500].rstrip(".")
