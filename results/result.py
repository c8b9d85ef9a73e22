"""What comes back for one frame."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from ..errors import ConfigError, FrameError
from ..values import Array, Hop
from .scoring import Prediction, Scoring

__all__ = ["Prediction", "Result"]


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    frame: int
    source: str
    outputs: Mapping[str, Array]
    """As the model gave them. Empty if the frame failed."""
    latency_ms: float
    error: str | None = None
    time: datetime | None = None
    """When a live source captured the frame."""
    hops: tuple[Hop, ...] = ()
    scoring: Scoring = Scoring()  # noqa: RUF009  It is frozen.
    sent_s: float = 0.0
    """When the frame was first sent, by `time.perf_counter`. Its hops' times count from then."""

    @property
    def has_classes(self) -> bool:
        """Whether `top` has an answer."""
        return self.error is None and self.scoring.applies_to(self.outputs)

    @property
    def return_ms(self) -> float:
        """The way back: from the end of the last hop to the result."""
        return max(self.latency_ms - max((hop.finished_ms for hop in self.hops), default=0), 0)

    @property
    def shapes(self) -> dict[str, list[int]]:
        return {name: list(output.shape) for name, output in self.outputs.items()}

    def top(self, k: int = 5) -> list[Prediction]:
        """The `k` best classes, best first. Of two equal ones, the lower class comes first."""
        if self.error is not None:
            raise FrameError(f"Frame {self.frame} ({self.source}) failed: {self.error}")
        if not self.has_classes:
            found = ", ".join(
                f"'{name}' ({output.dtype}, {list(output.shape)})"
                for name, output in self.outputs.items()
            )
            raise ConfigError(
                "top() is for a model whose only output is one row of numbers, "
                f"but this one gave {found or 'nothing'}. Read `outputs` instead."
            )
        if k < 1:
            raise ConfigError(f"top() needs k to be 1 or more, but it is {k}.")
        return self.scoring.top(self.outputs, k)

    def __repr__(self) -> str:
        if self.error is not None:
            outcome = f"error={self.error!r}"
        elif self.has_classes:
            [best] = self.top(1)
            outcome = f"top={best.label!r} ({best.score:.3g})"
        else:
            outcome = f"outputs={self.shapes}"
        return f"<Result {self.frame} {self.source!r} {outcome} {self.latency_ms:.1f} ms>"
