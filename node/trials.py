"""Timing a graph for the planner, with made-up weights."""

import math
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from ..core import dtypes
from ..core.store import Store
from ..core.values import MAX_FRAME_BYTES, Array, Tensors
from ..engine.base import CancelToken, EngineSpec
from ..engine.choose import RUNTIMES, open_engine
from ..engine.memory import Need
from ..engine.part import PartRunner
from ..errors import ClusterError, LayerlineError
from ..proto import wire_pb2 as wire
from ..proto.framing import Decoder, Tensor, encode, packed, tensor_messages
from . import host
from .slices import check_file_names

_LONGEST_S = 30.0
_ENOUGH_RUNS = 200
_SHORTEST_S = 0.2
"""A processor that is rationed, or shared, runs short bursts at full speed."""

_WARM_UPS = 2
"""The runtime plans its memory in the first run, and first touches it in the second."""

_PROFILED_RUNS = 8
_VALUES_AT_ONCE = 65_536
_WEIGHT_SPREAD = 0.03


class _NoLayers:
    """The Engine of a part whose codec alone is timed."""

    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()

    def run(self, tensors: Tensors, cancel: CancelToken | None = None) -> dict[str, Array]:
        return {}

    def run_in_place(
        self,
        tensors: Tensors,
        updates: Mapping[str, str],
        fresh: Sequence[str],
        cancel: CancelToken | None = None,
    ) -> dict[str, Array]:
        return {}

    def end_profile(self, skipped_runs: int) -> dict[str, float]:
        return {}

    def close(self) -> None:
        pass


def need_of(trial: wire.Trial, spec: EngineSpec) -> int:
    inputs = sum(dtypes.byte_size(each.dtype, each.shape) for each in trial.inputs)
    if inputs > MAX_FRAME_BYTES:
        raise ClusterError("its inputs are larger than a frame may be.")
    sizes = wire.Part(working_bytes=max(trial.working_bytes, inputs))
    need = Need.of(len(trial.graph), trial.settings.file_sizes.values(), sizes)
    if not RUNTIMES[spec.engine].can_be_lean:
        return need.copied
    return need.lean if trial.lean else need.fast


def run_trial(
    trial: wire.Trial, spec: EngineSpec, cache: Path, cancel: CancelToken
) -> wire.Timings:
    """Blocks."""
    inputs = {each.name: _values(each) for each in trial.inputs}
    seconds = min(trial.seconds, _LONGEST_S)
    if trial.sends:
        return _time_codec(trial, inputs, seconds)
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".trial", dir=cache, ignore_cleanup_errors=True) as name:
        store = Store(Path(name))
        check_file_names(trial.graph, set(trial.settings.file_sizes))
        for file, size in trial.settings.file_sizes.items():
            _make_up_weights(store.path(file), size, is_float=file in trial.float_files)
        with host.loading_weights():
            engine = open_engine(
                store.path(store.add(trial.graph)),
                spec,
                spin=trial.settings.nodes_on_host <= 1,
                lean=trial.lean,
                profile=store.folder if trial.by_operator else None,
            )
        with closing(engine):
            return _time_graph(PartRunner(engine), inputs, seconds, trial.by_operator, cancel)


def int8_speedup(trials: Sequence[wire.Trial], spec: EngineSpec, cache: Path) -> float:
    """Blocks. Of the second trial against the first, or 0 if they cannot be run."""

    def speedup() -> float:
        in_float, in_int8 = (run_trial(trial, spec, cache, CancelToken()).ms for trial in trials)
        return in_float / in_int8

    try:
        found = speedup()
        # Other work may have got in the way, and a false alarm is worse than a moment's wait.
        return found if found >= 1 else max(found, speedup(), speedup())
    except (LayerlineError, OSError):
        return 0.0


def _time_graph(
    runner: PartRunner, inputs: Tensors, seconds: float, by_operator: bool, cancel: CancelToken
) -> wire.Timings:
    def run() -> None:
        runner.compute([inputs], cancel)

    for _ in range(_WARM_UPS):
        run()
    timings = wire.Timings()
    if by_operator:
        _mean_ms(run, seconds / 2, _PROFILED_RUNS)
        for name, ms in runner.engine.end_profile(_WARM_UPS).items():
            timings.operators.add(name=name, ms=ms)
    timings.ms, timings.cpu_ms = _mean_ms(run, seconds)
    return timings


def _time_codec(trial: wire.Trial, inputs: Tensors, seconds: float) -> wire.Timings:
    for graph in (trial.graph, trial.restorer):
        check_file_names(graph, ())
    quantiser, restorer = (
        open_engine(graph, EngineSpec(1)) if graph else None
        for graph in (trial.graph, trial.restorer)
    )
    runner = PartRunner(_NoLayers(), restorer=restorer, quantiser=quantiser)

    def encoding() -> list[tuple[str, Any]]:
        made = runner.quantise(inputs)
        return [(s.tensor, packed(encode(made[s.tensor]), s.packed_bits)) for s in trial.sends]

    def decoding() -> None:
        runner.prepare({tensor.head.name: tensor.unpacked() for tensor in arrived})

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


def _make_up_weights(path: Path, size: int, is_float: bool) -> None:
    """Not zeros, with which a transformer runs faster than it really does.

    And not the same twice: the runtime would hold those once, and find them in the cache.
    """
    random = np.random.default_rng(list(path.name.encode()))
    noise = random.normal(0, _WEIGHT_SPREAD, _VALUES_AT_ONCE).astype("<f4")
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
