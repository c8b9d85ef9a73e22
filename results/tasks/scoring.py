"""All that is needed to read one deployment's outputs. Each of its results carries it."""

from collections.abc import Collection
from dataclasses import dataclass

from ...core.values import Tensors
from .base import Findings, Selection, Spans, Task
from .classify import Classify
from .plain import PlainTensors


@dataclass(frozen=True)
class Scoring(Selection):
    task: Task = Classify()  # noqa: RUF009  It is frozen.
    inner: Collection[str] = ()
    """Outputs that are inner layers, and not the model's answer."""

    def read(self, outputs: Tensors, spans: Spans = None) -> Findings:
        own = {name: output for name, output in outputs.items() if name not in self.inner}
        return self.task.read(own, self, spans) or PlainTensors(outputs)
