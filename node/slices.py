"""The slices that are loaded: shared by the pipelines that use them, and kept within memory."""

import asyncio
import gc
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from weakref import WeakKeyDictionary, WeakValueDictionary

from google.protobuf.message import DecodeError, Message

from ..core.store import Store
from ..core.values import Digest
from ..engine.base import Engine, EngineSpec
from ..engine.choose import open_engine
from ..engine.memory import Need
from ..engine.part import PartRunner
from ..errors import ClusterError
from ..proto import wire_pb2 as wire
from . import host

# Connections, threads and the runtime's own tables, on top of a node that has just started.
_RUNNING_BYTES = 30_000_000


_POLL_S = 0.05
_POLLS_BETWEEN_COLLECTIONS = 20


def check_file_names(graph: bytes, weights: Collection[str]) -> None:
    """A graph may name its own weight files in the cache, and nothing else."""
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


@dataclass(frozen=True)
class LoadedPart:
    spec: wire.Part
    runner: PartRunner

    @cached_property
    def last_target(self) -> int:
        """The last part that a route must name."""
        return max(self.spec.index, *(send.target for send in self.spec.sends), 0)


class LoadedSlices:
    """A slice stays loaded for as long as an assignment refers to its Engine."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._base = host.rss() + _RUNNING_BYTES
        self._engines: WeakValueDictionary[tuple[Digest, int, EngineSpec], Engine] = (
            WeakValueDictionary()
        )
        self._costs: WeakKeyDictionary[Engine, int] = WeakKeyDictionary()
        self._lock = threading.RLock()  # One load at a time: loading is a node's peak of memory.

    @property
    def own_bytes(self) -> int:
        return self._base

    @property
    def loaded_bytes(self) -> int:
        return sum(self._costs.copy().values())

    @contextmanager
    def room(self, limit: int | None) -> Iterator[int]:
        """The bytes that are free. Nothing is loaded meanwhile."""
        with self._lock:
            free = host.available_memory()
            yield free if limit is None else min(free, limit - self._base - self.loaded_bytes)

    def must_be_lean(
        self, assignment: wire.Assignment, runner: EngineSpec, limit: int | None
    ) -> bool:
        """Raises ClusterError if the assignment cannot fit at all. Blocks during a load."""
        with self._lock:
            new = [
                p
                for p in assignment.parts
                if (p.slice.graph, p.batch_size, runner) not in self._engines
            ]
            needs, others = [_need(part, assignment) for part in new], sum(self._costs.values())
        lean = sum(need.lean for need in needs)
        if limit is not None and self._base + others + lean > limit:
            names = " and ".join(f"'{part.name}'" for part in assignment.parts) or "it"
            weights = sum(need.weights for need in needs)
            shares = {"weights": weights, "a frame's tensors": lean - weights}
            shares |= {"slices that other runs use": others, "the node itself": self._base}
            listed = ", ".join(
                f"{size / 1e6:.0f} MB for {what}" for what, size in shares.items() if size
            )
            raise ClusterError(
                f"{names} would need {sum(shares.values()) / 1e6:.0f} MB ({listed}), but its "
                f"`memory` is {limit / 1e6:.0f} MB. Give it fewer layers, split the layer into "
                "more shards, or raise `memory`."
            )
        room = host.available_memory() // max(assignment.nodes_on_host, 1)
        if limit is not None:
            room = min(room, limit - self._base - others)
        return sum(need.fast for need in needs) > room

    def load(
        self, assignment: wire.Assignment, runner: EngineSpec, limit: int | None
    ) -> list[LoadedPart]:
        """Blocks."""
        with self._lock:
            lean, parts = self.must_be_lean(assignment, runner, limit), []
            spin = assignment.nodes_on_host <= 1
            for spec in assignment.parts:
                engine = self._engine(spec.slice, runner, spec.batch_size, spin=spin, lean=lean)
                need = _need(spec, assignment)
                self._costs.setdefault(engine, need.lean if lean else need.fast)
                small = [
                    self._engine(piece, EngineSpec(1)) if piece.graph else None
                    for piece in (spec.normaliser, spec.restorer, spec.quantiser)
                ]
                parts.append(LoadedPart(spec, PartRunner(engine, *small)))
            host.return_free_memory()
            return parts

    def room_for_frames(self, assignment: wire.Assignment, limit: int) -> int:
        """What is left of the limit. The frame that is running is paid for already."""
        with self._lock:
            running = max(
                (part.working_bytes // max(part.batch_size, 1) for part in assignment.parts),
                default=0,
            )
            return limit - self._base - sum(self._costs.values()) + running

    def _engine(
        self,
        piece: wire.Slice,
        runner: EngineSpec,
        batch: int = 1,
        spin: bool = False,
        lean: bool = False,
    ) -> Engine:
        """An engine keeps the memory of its largest batch, so each size has its own."""
        engine = self._engines.get((piece.graph, batch, runner))
        if engine is None:
            path = self._store.path(piece.graph)
            check_file_names(path.read_bytes(), set(piece.weights))
            with host.loading_weights():
                engine = open_engine(path, runner, spin=spin, lean=lean)
            self._engines[piece.graph, batch, runner] = engine
        return engine


def _need(part: wire.Part, assignment: wire.Assignment) -> Need:
    sizes = assignment.file_sizes
    # The graph is held twice, as parsed and as built.
    weights = sum(sizes.get(file, 0) for file in (*part.slice.weights, *[part.slice.graph] * 2))
    return Need(weights, part.working_bytes)


class Tenants:
    """A part counts until nothing refers to it, which may be a step that outlives its session.

    An initializer calls a pipeline's deployments ID/1, ID/2 and so on.
    """

    def __init__(self) -> None:
        self._parts: WeakValueDictionary[tuple[str, int], LoadedPart] = WeakValueDictionary()

    def add(self, name: str, parts: Iterable[LoadedPart]) -> None:
        self._parts.update({(name, id(part)): part for part in parts})

    def has_kin(self, name: str) -> bool:
        """Whether another deployment of the same pipeline is here."""
        pipeline = name.partition("/")[0]
        return any(
            other != name and other.partition("/")[0] == pipeline for other, _ in self._parts
        )

    async def until_alone(self, name: str) -> None:
        for polls in count(1):
            if not self.has_kin(name):
                return
            if polls % _POLLS_BETWEEN_COLLECTIONS == 0:
                gc.collect()  # A traceback may hold a part, and an idle node never collects.
            await asyncio.sleep(_POLL_S)
