"""ONNX Runtime as an Engine. It also serves the compiler, as the reference for any graph."""

import ctypes
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnxruntime as ort

from ..core import dtypes
from ..core.values import Array, Tensors
from ..errors import LayerlineError
from . import devices
from .base import CancelToken, EngineError, EngineSpec

_FATAL_ONLY = 4
_KERNEL = "_kernel_time"
_WEIGHT_COPIERS = ["NchwcTransformer", "ConvAddFusion", "ConvBNFusion", "ConvMulFusion"]
_NARROW_TYPE = re.compile(r"tensor\((bfloat16|float[468].*|u?int[24])\)")


def arithmetic(spec: EngineSpec) -> str:
    devices.require(spec.device)
    return "float32"  # It has no setting that computes a float32 graph in 16 bits.


def load(
    graph: Path | bytes, spec: EngineSpec, spin: bool, lean: bool, profile: Path | None
) -> "OrtEngine":
    return OrtEngine(
        graph, threads=spec.threads, device=spec.device, spin=spin, lean=lean, profile=profile
    )


class OrtEngine:
    def __init__(
        self,
        graph: Path | bytes,
        *,
        threads: int = 0,
        spin: bool = False,
        lean: bool = False,
        optimise: bool = True,
        device: str = "cpu",
        profile: Path | None = None,
    ) -> None:
        """See `open_engine`. A graph that runs only once is faster without `optimise`."""
        self._turn = devices.turn(device)
        options = ort.SessionOptions()
        options.log_severity_level = _FATAL_ONLY  # Errors come as exceptions too.
        options.add_session_config_entry("session.load_model_format", "ONNX")
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spin)))
        # It would keep a second block for the tensors of each shape of input, and is no faster.
        options.enable_mem_pattern = False
        if profile:
            options.enable_profiling, options.profile_file_prefix = True, str(profile / "profile")
        if not optimise:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        if lean or not optimise:
            options.add_session_config_entry("session.disable_prepacking", "1")
        copiers = _WEIGHT_COPIERS if lean else None
        try:
            with self._turn:
                self._session = devices.open_session(
                    graph, options, device, disabled_optimizers=copiers
                )
        except LayerlineError:
            raise
        except Exception as error:  # Its exception classes share no narrower base.
            raise EngineError(_plain_words(error)) from None
        inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        self.inputs: tuple[str, ...] = tuple(value.name for value in inputs)
        self.outputs: tuple[str, ...] = tuple(value.name for value in outputs)
        self.output_types: dict[str, str] = {value.name: value.type for value in outputs}
        self._largest_feed = 0
        self._beyond_numpy = any(_NARROW_TYPE.fullmatch(v.type) for v in (*inputs, *outputs))

    def close(self) -> None:
        with self._turn:  # Freeing a GPU's buffers must wait its turn too.
            self.__dict__.pop("_session", None)

    __del__ = close

    def end_profile(self, skipped_runs: int) -> dict[str, float]:
        events = json.loads(Path(self._session.end_profiling()).read_bytes())
        runs = [event for event in events if event["name"] == "model_run"][skipped_runs:]
        microseconds: Counter[str] = Counter()
        for event in events:
            if event["name"].endswith(_KERNEL) and event["ts"] >= runs[0]["ts"]:
                microseconds[event["name"].removesuffix(_KERNEL)] += event["dur"]
        return {name: total / 1000 / len(runs) for name, total in microseconds.items()}

    def run(self, tensors: Tensors, cancel: CancelToken | None = None) -> dict[str, Array]:
        feed = {name: tensors[name] for name in self.inputs if name in tensors}
        options = _run_options(cancel)
        try:
            with self._turn:
                if self._beyond_numpy:
                    values = {name: _to_value(array) for name, array in feed.items()}
                    arrays = [
                        _to_array(v)
                        for v in self._session.run_with_ort_values(None, values, options)
                    ]
                else:
                    self._make_room(feed)
                    arrays = self._session.run(self.outputs, feed, options)
        except Exception as error:
            raise EngineError(_plain_words(error)) from None
        return dict(zip(self.outputs, arrays, strict=True))

    def _make_room(self, feed: Tensors) -> None:
        """The pool's blocks from smaller inputs would be too small for these, and stay in memory.

        The runtime frees them only at the end of a run, so it is given one that stops at once.
        """
        size = sum(array.nbytes for array in feed.values())
        if size > self._largest_feed > 0:
            options = ort.RunOptions()
            options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
            options.terminate = True
            with suppress(Exception):
                self._session.run(self.outputs, feed, options)
        self._largest_feed = max(self._largest_feed, size)

    def run_in_place(
        self,
        tensors: Tensors,
        updates: Mapping[str, str],
        fresh: Sequence[str],
        cancel: CancelToken | None = None,
    ) -> dict[str, Array]:
        try:
            binding = self._session.io_binding()
            # These share the arrays' memory. Most inputs are one array, for missing members.
            arrays = {id(tensors[name]): tensors[name] for name in self.inputs}
            values = {key: ort.OrtValue.ortvalue_from_numpy(array) for key, array in arrays.items()}
            for name in self.inputs:
                binding.bind_ortvalue_input(name, values[id(tensors[name])])
            for name in fresh:
                binding.bind_output(name)
            for output, name in updates.items():
                binding.bind_ortvalue_output(output, values[id(tensors[name])])
            self._session.run_with_iobinding(binding, _run_options(cancel))
            outputs = zip(fresh, binding.get_outputs(), strict=False)
            return {name: value.numpy().copy() for name, value in outputs}
        except Exception as error:
            raise EngineError(_plain_words(error)) from None


def _run_options(cancel: CancelToken | None) -> Any:
    options = ort.RunOptions()
    if cancel:
        cancel.on_cancel(lambda: setattr(options, "terminate", True))
    return options


def _to_value(array: Array) -> Any:
    value = ort.OrtValue.ortvalue_from_shape_and_type(array.shape, dtypes.onnx_type(array.dtype))
    raw = bytes(dtypes.to_raw(array))
    ctypes.memmove(value.data_ptr(), raw, len(raw))
    return value


def _to_array(value: Any) -> Array:
    code, shape = value.element_type(), value.shape()
    if not dtypes.is_narrow(code):
        array: Array = value.numpy()
        return array
    raw = ctypes.string_at(value.data_ptr(), dtypes.byte_size(code, shape))
    return dtypes.from_raw(code, shape, raw)


def _plain_words(error: Exception) -> str:
    """ONNX Runtime's message, less its status code and its C++ file names and signatures."""
    text = " ".join(str(error).split())
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", text)
    text = re.sub(r"Load model from .*? failed:", "", text)
    text = re.sub(
        r"\S+\.(?:cc|h):\d+ (?:[^()]*\((?:[^()]|\([^()]*\))*\)(?: const)? ?|\w+ )", "", text
    )
    text = text.replace("Non-zero status code returned while running", "failure in")
    return text.replace(" Status Message:", ":").strip()
