"""Timing a graph for the planner, with made-up weights."""

import json
import math
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..core import dtypes
from ..core.store import Store
from ..core.values import MAX_FRAME_BYTES, Array, Need, Tensors
from ..engine.ort import CancelToken, Engine
from ..errors import ClusterError
from ..proto import wire_pb2 as wire
from ..proto.framing import Decoder, Tensor, encode, packed, tensor_messages
from . import host
from .slices import Runner, check_file_names

_LONGEST_S = 30.0
_ENOUGH_RUNS = 200
_SHORTEST_S = 0.2
"""A processor that is rationed, or shared, runs short bursts at full speed."""

_WARM_UPS = 2
"""The runtime plans its memory in the first run, and first touches it in the second."""

_PROFILED_RUNS = 8
_VALUES_AT_ONCE = 65_536
_WEIGHT_SPREAD = 0.03
_KERNEL = "_kernel_time"


def need_of(trial: wire.Trial) -> int:
    inputs = sum(dtypes.byte_size(each.dtype, each.shape) for each in trial.inputs)
    if inputs > MAX_FRAME_BYTES:
        raise ClusterError("its inputs are larger than a frame may be.")
    weights = sum(trial.settings.file_sizes.values()) + 2 * len(trial.graph)
    need = Need(weights, max(trial.working_bytes, inputs))
    return need.lean if trial.lean else need.fast


def run_trial(trial: wire.Trial, runner: Runner, cache: Path, cancel: CancelToken) -> wire.Timings:
    """Blocks."""
    inputs = {each.name: _values(each) for each in trial.inputs}
    seconds = min(trial.seconds, _LONGEST_S)
    if trial.sends:
        return _time_codec(trial, inputs, seconds, cancel)
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".trial", dir=cache, ignore_cleanup_errors=True) as name:
        store = Store(Path(name))
        check_file_names(trial.graph, set(trial.settings.file_sizes))
        for file, size in trial.settings.file_sizes.items():
            _make_up_weights(store.path(file), size, is_float=file in trial.float_files)
        with host.loading_weights():
            engine = Engine(
                store.path(store.add(trial.graph)),
                threads=runner.threads,
                device=runner.device,
                spin=trial.settings.nodes_on_host <= 1,
                lean=trial.lean,
                profile=store.folder / "profile" if trial.by_operator else None,
            )
        return _time_graph(engine, lambda: engine.run(inputs, cancel), seconds, trial.by_operator)


def _time_graph(
    engine: Engine, run: Callable[[], object], seconds: float, by_operator: bool
) -> wire.Timings:
    for _ in range(_WARM_UPS):
        run()
    operators = []
    if by_operator:
        _mean_ms(run, seconds / 2, _PROFILED_RUNS)
        operators = _operators(json.loads(engine.end_profile().read_bytes()))
    ms, cpu_ms = _mean_ms(run, seconds)
    return wire.Timings(ms=ms, cpu_ms=cpu_ms, operators=operators)


def _time_codec(
    trial: wire.Trial, inputs: Tensors, seconds: float, cancel: CancelToken
) -> wire.Timings:
    for graph in (trial.graph, trial.restorer):
        check_file_names(graph, ())
    quantiser, restorer = (
        Engine(g, threads=1) if g else None for g in (trial.graph, trial.restorer)
    )

    def encoding() -> list[tuple[str, Any]]:
        made = quantiser.run(inputs, cancel) if quantiser else inputs
        return [(s.tensor, packed(encode(made[s.tensor]), s.packed_bits)) for s in trial.sends]

    def decoding() -> None:
        arrays = {tensor.head.name: tensor.unpacked() for tensor in arrived}
        if restorer:
            restorer.run(arrays, cancel)

    decoder = Decoder()
    pieces = (
        p for name, made in encoding() for p in tensor_messages(wire.TensorHead(name=name), made)
    )
    arrived = [item for item in map(decoder.feed, pieces) if isinstance(item, Tensor)]
    decoding()
    ms, cpu_ms = _mean_ms(encoding, seconds / 2)
    return wire.Timings(ms=ms, cpu_ms=cpu_ms, decode_ms=_mean_ms(decoding, seconds / 2)[0])


def _mean_ms(
    run: Callable[[], object], seconds: float, most: float = math.inf
) -> tuple[float, float]:
    """By the clock, and on the processor."""
    runs, started, cpu_started = 0, time.perf_counter(), time.process_time()
    while True:
        run()
        runs, taken = runs + 1, time.perf_counter() - started
        if taken >= seconds or runs >= most or (runs >= _ENOUGH_RUNS and taken >= _SHORTEST_S):
            return 1000 * taken / runs, 1000 * (time.process_time() - cpu_started) / runs


def _operators(events: list[dict[str, Any]]) -> list[wire.Timings.Operator]:
    runs = [event for event in events if event["name"] == "model_run"]
    later = runs[_WARM_UPS:]
    microseconds: Counter[str] = Counter()
    for event in events:
        if event["name"].endswith(_KERNEL) and event["ts"] >= later[0]["ts"]:
            microseconds[event["name"].removesuffix(_KERNEL)] += event["dur"]
    return [
        wire.Timings.Operator(name=name, ms=total / 1000 / len(later))
        for name, total in microseconds.items()
    ]


def _make_up_weights(path: Path, size: int, is_float: bool) -> None:
    """Not zeros, with which a transformer runs faster than it really does."""
    noise = np.random.default_rng(0).normal(0, _WEIGHT_SPREAD, _VALUES_AT_ONCE).astype("<f4")
    with path.open("wb") as file:
        while is_float and file.tell() < size:
            file.write(noise.data)
        file.truncate(size)


def _values(described: wire.Trial.Input) -> Array:
    if described.data:
        return dtypes.from_raw(described.dtype, described.shape, described.data)
    values = np.empty(tuple(described.shape), dtypes.numpy_type(described.dtype))
    flat, random = values.reshape(-1), np.random.default_rng(0)
    for start in range(0, flat.size, _VALUES_AT_ONCE):
        run = flat[start : start + _VALUES_AT_ONCE]
        run[:] = np.maximum(random.standard_normal(run.size, np.float32), 0)
    return values
