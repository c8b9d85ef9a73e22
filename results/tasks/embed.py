"""An embedder's vector."""

from dataclasses import dataclass
from typing import Any

from ...core.values import EMBEDDING, Array, Tensors
from ..pen import Pen
from .base import Findings, Selection, Spans, Task, as_number

_SHOWN = 4


@dataclass(frozen=True)
class Embed(Task):
    has_vector = True

    def read(self, outputs: Tensors, selection: Selection, spans: Spans) -> "Vector | None":
        output = outputs.get(EMBEDDING)
        return Vector(output[0]) if output is not None and output.shape[:-1] == (1,) else None


@dataclass
class Vector(Findings):
    values: Array

    def record(self, top_k: int) -> dict[str, Any]:
        return {EMBEDDING: [*map(as_number, self.values.tolist())]}

    def text(self, top_k: int) -> str:
        start = " ".join(f"{value:.3f}" for value in self.values[:_SHOWN])
        return f"{len(self.values)} numbers: {start}{' ...' * (len(self.values) > _SHOWN)}"

    def draw(self, pen: Pen) -> None:
        """The picture stays as it is."""

    def __repr__(self) -> str:
        return f"embedding of {len(self.values)}"
