"""What all pipelines on a node share."""

from dataclasses import dataclass, field

from ..proto.framing import Tensor
from ..proto.keys import Key
from ..store import Store
from .join import JoinBuffer
from .shelf import Shelf
from .worker import Worker

MOST_FRAMES = 256
MOST_BYTES = 1024**3


@dataclass
class Resources:
    store: Store
    shelf: Shelf
    key: Key | None
    threads: int | None
    """From the node's own flag, which wins over an assignment."""
    joins: JoinBuffer[Tensor] = field(default_factory=lambda: JoinBuffer(MOST_FRAMES, MOST_BYTES))
    worker: Worker = field(default_factory=Worker)
    frames: int = 0
