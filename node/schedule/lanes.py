"""Which of a node's two workers runs a step, and with which others.

One step or batch runs at a time, since each uses all of the node's threads. Only short steps may
overtake a long one, on the express lane: other nodes wait for a shard's few milliseconds, which
must not queue behind seconds of convolutions.
"""

import math

from ...engine.base import Engine
from .batches import Batches
from .step import Step

_SHORTER_BY = 5
_WORTH_OVERTAKING_MS = 100


class StepTimes:
    """How long each loaded slice took the last time."""

    def __init__(self) -> None:
        self._ms: dict[Engine, float] = {}

    def record(self, step: Step) -> None:
        if step.hop.compute_ms:
            self._ms[step.part.runner.engine] = step.hop.compute_ms

    def forget(self, engine: Engine) -> None:
        self._ms.pop(engine, None)

    def is_express(self, step: Step) -> bool:
        own_ms = self._ms.get(step.part.runner.engine, math.inf)
        return max(self._ms.values(), default=0) > max(_SHORTER_BY * own_ms, _WORTH_OVERTAKING_MS)


def enqueue(step: Step, lane: Batches[Step]) -> None:
    spec, key = step.part.spec, step.key
    kind = step.kind if spec.batch_size > 1 else None
    due = step.hop.arrived_s + spec.batch_wait_ms / 1000
    lane.add(step, kind, spec.batch_size, due, key.pipeline, key.attempt.frame)
