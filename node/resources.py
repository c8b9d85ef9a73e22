"""What all pipelines on a node share."""

from ..cluster.config import HostSettings
from ..core.values import DEFAULT_ENGINE, MAX_FRAME_BYTES, MAX_FRAMES
from ..engine.base import EngineSpec
from ..engine.choose import require
from ..proto import wire_pb2 as wire
from ..proto.framing import Tensor
from ..proto.keys import Key
from . import host
from .cache import SliceCache
from .schedule.join import JoinBuffer
from .slices import LoadedSlices
from .trials import int8_speedup
from .worker import Worker


class Resources:
    def __init__(self, cache: SliceCache, key: Key | None, flags: HostSettings) -> None:
        self.cache = cache
        self.key = key
        self.flags = flags
        """From the node's own command line. They win over an assignment's."""
        self.joins: JoinBuffer[Tensor] = JoinBuffer(MAX_FRAMES, MAX_FRAME_BYTES)
        self.worker = Worker()
        self.slices = LoadedSlices(cache.store, on_unload=self.worker.times.forget)
        self.frames = 0
        self._limits: dict[object, int] = {}
        self._int8_speedups: dict[EngineSpec, float] = {}

    def spec_for(self, assignment: wire.Assignment) -> EngineSpec:
        share = max(host.cores() // max(assignment.nodes_on_host, 1), 1)
        threads = self.flags.threads or assignment.threads or share
        device = self.flags.device or assignment.device or "cpu"
        engine = self.flags.engine or assignment.engine or DEFAULT_ENGINE
        return EngineSpec(threads, device, engine, assignment.half)

    def require(self, spec: EngineSpec) -> str:
        """Blocks. As `require` of engine/choose.py, and counts the memory that the engine takes."""
        arithmetic = require(spec)
        self.slices.count_engine(spec.engine)
        return arithmetic

    def int8_speedup(self, assignment: wire.Assignment) -> float:
        """Blocks the first time. 0 if the assignment has no int8."""
        spec, trials = self.spec_for(assignment), assignment.int8_trials
        if trials and spec not in self._int8_speedups:
            with self.slices.free_bytes(None):  # A load beside it would slow it.
                self._int8_speedups[spec] = int8_speedup(trials, spec, self.cache.store.folder)
        return self._int8_speedups[spec] if trials else 0.0

    def memory_for(self, assignment: wire.Assignment) -> int | None:
        return self.flags.memory or assignment.memory or None

    def limit_frames(self, user: object, limit: int | None) -> None:
        """The tightest of the pipelines' limits holds. None withdraws one."""
        self._limits.pop(user, None)
        if limit is not None:
            self._limits[user] = limit
        self.joins.max_bytes = min([MAX_FRAME_BYTES, *self._limits.values()])
