"""What all pipelines on a node share."""

from ..cluster.config import HostSettings
from ..core.values import MAX_FRAME_BYTES, MAX_FRAMES
from ..engine.base import EngineSpec
from ..proto import wire_pb2 as wire
from ..proto.framing import Tensor
from ..proto.keys import Key
from . import host
from .cache import SliceCache
from .schedule.join import JoinBuffer
from .slices import LoadedSlices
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

    def spec_for(self, assignment: wire.Assignment) -> EngineSpec:
        share = max(host.cores() // max(assignment.nodes_on_host, 1), 1)
        threads = self.flags.threads or assignment.threads or share
        return EngineSpec(threads, self.flags.device or assignment.device or "cpu")

    def memory_for(self, assignment: wire.Assignment) -> int | None:
        return self.flags.memory or assignment.memory or None

    def limit_frames(self, user: object, limit: int | None) -> None:
        """The tightest of the pipelines' limits holds. None withdraws one."""
        self._limits.pop(user, None)
        if limit is not None:
            self._limits[user] = limit
        self.joins.max_bytes = min([MAX_FRAME_BYTES, *self._limits.values()])
