"""The slices that are loaded: shared by the pipelines that use them, and kept within memory."""

import asyncio
import math
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias

from google.protobuf.message import DecodeError, Message

from ..core.store import Store
from ..core.values import DEFAULT_ENGINE, MAX_SLOTS, Digest
from ..engine.base import Engine, EngineSpec
from ..engine.choose import RUNTIMES, open_engine
from ..engine.memory import Need, megabytes
from ..engine.part import PartRunner
from ..errors import ClusterError
from ..proto import wire_pb2 as wire
from . import host
from .schedule.state import declared_state
from .schedule.step import LoadedPart

# Connections, threads, and the runtime's code and tables, on top of a node that has just started.
# A node that has been measured has used more kinds of kernel, and keeps most of this.
_RUNNING_BYTES = 36_000_000

_Key: TypeAlias = tuple[Digest, int, EngineSpec]
"""An engine keeps the memory of its largest batch, so each size of batch has its own."""


@dataclass(eq=False)
class Lease:
    """One session's claim on slices."""

    name: str
    """An initializer calls a pipeline's deployments ID/1, ID/2 and so on."""
    is_released: bool = False
    state_bytes: int = 0
    """Reserved for its sequences."""


@dataclass
class _Loaded:
    engine: Engine
    cost: int
    leases: set[Lease] = field(default_factory=set)


class LoadedSlices:
    """A slice stays loaded from the first `acquire` until each of its leases is released."""

    def __init__(self, store: Store, on_unload: Callable[[Engine], None]) -> None:
        # In whole megabytes, so that the figures in messages add up.
        self._bare_bytes = math.ceil((host.rss() + _RUNNING_BYTES) / 1e6) * 10**6
        self._engine_bytes: dict[str, int] = {}
        self._store = store
        self._on_unload = on_unload
        self._loaded: dict[_Key, _Loaded] = {}
        self._table = threading.Lock()  # Never held for long, as the event loop takes it.
        self._loading = threading.RLock()  # One at a time: loading is a node's peak of memory.
        self._released = asyncio.Event()

    @property
    def own_bytes(self) -> int:
        return self._bare_bytes + sum(list(self._engine_bytes.values()))

    def count_engine(self, name: str) -> None:
        self._engine_bytes[name] = RUNTIMES[name].own_bytes

    @property
    def loaded_bytes(self) -> int:
        with self._table:
            leases = {lease for loaded in self._loaded.values() for lease in loaded.leases}
            slices = sum(loaded.cost for loaded in self._loaded.values())
        return slices + sum(lease.state_bytes for lease in leases)

    def acquire(
        self, lease: Lease, assignment: wire.Assignment, spec: EngineSpec, limit: int | None
    ) -> list[LoadedPart]:
        """Blocks. The lease must be released even if this raises, and may be while it runs."""
        with self._loading:
            lean, parts = self.must_be_lean(assignment, spec, limit), []
            spin = assignment.nodes_on_host <= 1
            slots = self._slots(assignment, spec, limit)
            lease.state_bytes = slots * _slot_bytes(assignment)
            for part in assignment.parts:
                need = _need(part, assignment)
                cost = part.loaded_bytes or (need.lean if lean else _fast(need, spec))
                engine = self._engine(lease, part.slice, part.batch_size, spec, cost, spin, lean)
                small = [
                    self._engine(lease, piece, 1, EngineSpec(1)) if piece.graph else None
                    for piece in (part.normaliser, part.restorer, part.quantiser)
                ]
                # A GPU may be busy with others' work.
                is_predictable = part.has_fixed_work and spec.device == "cpu"
                runner = PartRunner(engine, *small, state=declared_state(part))
                parts.append(LoadedPart(part, runner, is_predictable, slots))
            host.return_free_memory()
            if slots:
                host.use_huge_pages()
            return parts

    def release(self, lease: Lease) -> None:
        """On the event loop, once nothing runs its slices any more."""
        with self._table:
            lease.is_released = True
            for loaded in self._loaded.values():
                loaded.leases.discard(lease)
            unused = [key for key, loaded in self._loaded.items() if not loaded.leases]
            engines = [self._loaded.pop(key).engine for key in unused]
        for engine in engines:
            engine.close()
            self._on_unload(engine)
        host.return_free_memory()
        self._released.set()

    def has_other_deployment(self, lease: Lease) -> bool:
        """Whether another deployment of the same pipeline has slices here."""
        with self._table:
            names = {other.name for loaded in self._loaded.values() for other in loaded.leases}
        pipeline = lease.name.partition("/")[0]
        return any(name.partition("/")[0] == pipeline for name in names - {lease.name})

    async def until_alone(self, lease: Lease) -> None:
        while self.has_other_deployment(lease):
            self._released.clear()
            await self._released.wait()

    @contextmanager
    def free_bytes(self, limit: int | None) -> Iterator[int]:
        """Nothing is loaded meanwhile."""
        with self._loading:
            free = host.available_memory()
            yield free if limit is None else min(free, limit - self.own_bytes - self.loaded_bytes)

    def must_be_lean(
        self, assignment: wire.Assignment, spec: EngineSpec, limit: int | None
    ) -> bool:
        """Raises ClusterError if the assignment cannot fit at all. Blocks during a load."""
        if self._slots(assignment, spec, limit):
            return False  # Quantised products would be 50 times slower.
        with self._loading:
            needs = [_need(part, assignment) for part in self._unloaded(assignment, spec)]
            others = self.loaded_bytes
        can_be_lean = RUNTIMES[spec.engine].can_be_lean
        lean = sum(need.lean if can_be_lean else need.copied for need in needs)
        if limit is not None and (total := self.own_bytes + others + lean) > limit:
            names = " and ".join(f"'{part.name}'" for part in assignment.parts) or "it"
            way = "even when loaded lean" if can_be_lean else f"with {spec.engine}"
            weights = sum(need.weights for need in needs)
            beside = f", {megabytes(others)} for slices that other runs use" * bool(others)
            raise ClusterError(
                f"{names} would need {megabytes(lean)} {way} ({weights / 1e6:,.0f} MB of it for "
                f"weights). With {megabytes(self.own_bytes)} for the node itself{beside}, that is "
                f"{megabytes(total)}, but its `memory` is {limit // 10**6:,} MB. Give it fewer "
                "layers, split the layer into more shards, or raise `memory`."
                + ("" if can_be_lean else " `engine: onnxruntime` needs about half as much.")
            )
        free = host.available_memory() // max(assignment.nodes_on_host, 1)
        if limit is not None:
            free = min(free, limit - self.own_bytes - others)
        return can_be_lean and sum(need.fast for need in needs) > free

    def _unloaded(self, assignment: wire.Assignment, spec: EngineSpec) -> list[wire.Part]:
        return [
            part
            for part in assignment.parts
            if (part.slice.graph, part.batch_size, spec) not in self._loaded
        ]

    def _slots(self, assignment: wire.Assignment, spec: EngineSpec, limit: int | None) -> int:
        """How many sequences there is room for, if the parts run any. Raises if not for one."""
        if not any(part.context for part in assignment.parts):
            return 0
        if (spec.engine, spec.device) != (DEFAULT_ENGINE, "cpu"):
            raise ClusterError(
                "a language model runs only on ONNX Runtime, on the processor. Start this node "
                "without --engine and --device."
            )
        with self.free_bytes(limit) as free:
            weights = sum(part.loaded_bytes for part in self._unloaded(assignment, spec))
        each = _slot_bytes(assignment)
        if weights + each > free:
            names = " and ".join(f"'{part.name}'" for part in assignment.parts)
            room = f"its `memory` of {limit / 1e6:.0f} MB leaves" if limit else "its host has free"
            raise ClusterError(
                f"{names} would need {megabytes(weights + each)} ({weights / 1e6:.0f} MB for "
                f"its layers, {each / 1e6:.0f} MB for one sequence's state), but {room} "
                f"{max(free, 0) // 10**6:,} MB. Give it fewer layers, or lower `context` or "
                "`precision`."
            )
        # Without a limit, the memory is also the other nodes' and programs'.
        spare = (free - weights) // (1 if limit else 2 * max(assignment.nodes_on_host, 1))
        return min(max(spare // max(each, 1), 1), MAX_SLOTS)

    def bytes_for_frames(self, assignment: wire.Assignment, limit: int) -> int:
        """What is left of the limit, and what the slices' own figures hold for frames."""
        frames = (
            part.queue_bytes or part.working_bytes // max(part.batch_size, 1)
            for part in assignment.parts
        )
        with self._loading:
            return limit - self.own_bytes - self.loaded_bytes + max(frames, default=0)

    def _engine(
        self,
        lease: Lease,
        piece: wire.Slice,
        batch: int,
        spec: EngineSpec,
        cost: int = 0,
        spin: bool = False,
        lean: bool = False,
    ) -> Engine:
        key = piece.graph, batch, spec
        with self._table:
            if (loaded := self._loaded.get(key)) and not lease.is_released:
                loaded.leases.add(lease)
                return loaded.engine
        if not lease.is_released:
            path = self._store.path(piece.graph)
            check_file_names(path.read_bytes(), set(piece.weights))
            with host.loading_weights():
                engine = open_engine(path, spec, spin=spin, lean=lean)
            with self._table:
                if not lease.is_released:
                    self._loaded[key] = _Loaded(engine, cost, {lease})
                    return engine
            engine.close()
            host.return_free_memory()
        raise ClusterError("its initializer left while it was loading.")


def _need(part: wire.Part, assignment: wire.Assignment) -> Need:
    sizes = assignment.file_sizes
    weights = (sizes.get(file, 0) for file in part.slice.weights)
    return Need.of(sizes.get(part.slice.graph, 0), weights, part)


def _fast(need: Need, spec: EngineSpec) -> int:
    return need.fast if RUNTIMES[spec.engine].can_be_lean else need.copied


def _slot_bytes(assignment: wire.Assignment) -> int:
    return sum(4 * math.prod(state.shape) for part in assignment.parts for state in part.state)


def check_file_names(graph: bytes, weights: Collection[str]) -> None:
    """A graph may name only its own weight files. OnnxOutline spares a node the `onnx` package."""
    try:
        pending: list[Message] = [wire.OnnxOutline.FromString(graph)]
    except DecodeError:
        raise ClusterError("the slice is not an ONNX graph.") from None
    while pending:
        message = pending.pop()
        if not isinstance(message, wire.OnnxOutline.Entry):
            for _, value in message.ListFields():
                pending.extend(value)
        elif message.key == "location" and message.value not in weights:
            raise ClusterError(
                f"the slice reads {message.value[:80]!r}, which is not one of its files."
            )
