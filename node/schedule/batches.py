"""Which waiting steps run next, on which of the two workers, and together.

One step or batch runs at a time, since each uses all of the node's threads. Only short steps may
overtake a long one, on the express lane: other nodes wait for a shard's few milliseconds, which
must not queue behind seconds of convolutions. A step that is sure to be brief needs no worker.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

from ...engine.base import Engine
from .step import Step

T = TypeVar("T")

_SHORTER_BY = 5
_WORTH_OVERTAKING_MS = 100
_PIECES_WAIT = 0.1
"""Of a run's time. The pieces of one batch arrive one by one, and should stay together."""
_BRIEF_MS = 1.0
"""Beyond this, a node gains more by receiving meanwhile than two changes of thread cost it."""


@dataclass(eq=False)
class _Batch(Generic[T]):
    kind: Hashable
    size: int
    due: float
    items: list[T]
    pipeline: Hashable
    frame: int


class Batches(Generic[T]):
    """Oldest first, but a batch that waits to be filled holds up nothing behind it.

    Within a pipeline it is the frame's age that counts. Or a node with several parts would begin
    all its new frames before it went on with one, and other nodes would wait for that.
    """

    def __init__(self) -> None:
        self._waiting: list[_Batch[T]] = []

    def add(
        self,
        item: T,
        kind: Hashable,
        size: int,
        due: float,
        pipeline: Hashable = None,
        frame: int = 0,
    ) -> None:
        """The item goes with up to `size - 1` others of its kind, and by `due` at the latest."""
        for batch in self._waiting if size > 1 else ():
            if len(batch.items) < batch.size == size and batch.kind == kind:
                batch.items.append(item)
                batch.due = min(batch.due, due) if len(batch.items) < size else -math.inf
                return
        self._waiting.append(
            _Batch(kind, size, due if size > 1 else -math.inf, [item], pipeline, frame)
        )

    def take(self, now: float) -> list[T]:
        """Empty if none is ready before `next_due`."""
        ready = [batch for batch in self._waiting if batch.due <= now]
        if not ready:
            return []
        chosen = min((b for b in ready if b.pipeline == ready[0].pipeline), key=lambda b: b.frame)
        self._waiting.remove(chosen)
        return chosen.items

    @property
    def next_due(self) -> float:
        return min((batch.due for batch in self._waiting), default=math.inf)


class StepTimes:
    """How long each loaded slice took the last time."""

    def __init__(self) -> None:
        self._ms: dict[Engine, float] = {}
        self._brief: dict[Engine, dict[str, int]] = {}
        """The sizes of the last step's inputs, if that was brief."""

    def record(self, step: Step) -> None:
        engine, hop = step.part.runner.engine, step.hop
        if hop.compute_ms:
            self._ms[engine] = hop.compute_ms
        if step.part.is_predictable and 0 < hop.compute_ms < _BRIEF_MS - hop.codec_ms:
            self._brief[engine] = step.sizes
        else:
            self._brief.pop(engine, None)

    def forget(self, engine: Engine) -> None:
        self._ms.pop(engine, None)
        self._brief.pop(engine, None)

    def is_brief(self, step: Step) -> bool:
        """Whether it is sure to be. One that may be batched has to wait for others."""
        return self._brief.get(step.part.runner.engine) == step.sizes and step.batch_size <= 1

    def batch_wait_ms(self, step: Step) -> float:
        """How long it may wait for others."""
        if step.state:
            return _PIECES_WAIT * self._ms.get(step.part.runner.engine, 0)
        return step.part.spec.batch_wait_ms

    def is_express(self, step: Step) -> bool:
        own_ms = self._ms.get(step.part.runner.engine, math.inf)
        return max(self._ms.values(), default=0) > max(_SHORTER_BY * own_ms, _WORTH_OVERTAKING_MS)


def enqueue(step: Step, lane: Batches[Step], times: StepTimes) -> None:
    size, key = step.batch_size, step.key
    kind = step.kind if size > 1 else None
    due = step.hop.arrived_s + times.batch_wait_ms(step) / 1000
    lane.add(step, kind, size, due, key.pipeline, key.piece or key.attempt.frame)
