"""What comes back for one frame."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from PIL.Image import Image

from ..core.values import Array, Deployment, Hop
from ..errors import ConfigError, FrameError
from ..sources.picture.fit import Span
from .tasks.scoring import Detection, Prediction, Scoring

__all__ = ["Detection", "Prediction", "Result"]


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
    spans: tuple[Span, Span] | None = None
    """Where its picture lay in the model's input, across and down."""
    load: Callable[[], object] | None = None
    """Decodes the frame again. Only a frame that asked to keep its picture has it."""
    position_s: float | None = None
    """When its video shows the frame."""
    deployment: Deployment | None = None
    """The one that its hops passed."""
    nodes_crashed: bool = False
    """Whether that is its error. Nothing need be wrong with the frame then."""

    @property
    def has_classes(self) -> bool:
        """Whether `top` has an answer."""
        return self.error is None and self.scoring.applies_to(self.outputs)

    @property
    def has_detections(self) -> bool:
        """Whether `detections` has an answer, if only an empty one."""
        return self.error is None and self.scoring.finds_boxes_in(self.outputs)

    @cached_property
    def detections(self) -> list[Detection]:
        """A detector's boxes, best first. They are worked out on the thread that first asks."""
        self._require(self.has_detections, "`detections` is for a detector of a known layout")
        return self.scoring.detections(self.outputs, self.spans)

    @cached_property
    def picture(self) -> Image | None:
        """The source, upright and in RGB, if it was kept. Decoded when first asked for."""
        try:
            content = self.load() if self.load else None
        except FrameError:
            return None
        return content if isinstance(content, Image) else None

    @property
    def return_ms(self) -> float:
        """The way back: from the end of the last hop to the result."""
        return max(self.latency_ms - max((hop.finished_ms for hop in self.hops), default=0), 0)

    @property
    def shapes(self) -> dict[str, list[int]]:
        return {name: list(output.shape) for name, output in self.outputs.items()}

    def top(self, k: int = 5) -> list[Prediction]:
        """The `k` best classes, best first. Of two equal ones, the lower class comes first."""
        self._require(
            self.has_classes, "top() is for a model whose only output is one row of numbers"
        )
        if k < 1:
            raise ConfigError(f"top() needs k to be 1 or more, but it is {k}.")
        return self.scoring.top(self.outputs, k)

    def _require(self, has_answer: bool, rule: str) -> None:
        if self.error is not None:
            raise FrameError(f"Frame {self.frame} ({self.source}) failed: {self.error}")
        if not has_answer:
            found = ", ".join(
                f"'{name}' ({output.dtype}, {list(output.shape)})"
                for name, output in self.outputs.items()
            )
            other = "`detections`" if self.has_detections else "`outputs`"
            other = "top()" if self.has_classes else other
            raise ConfigError(
                f"{rule}, but this one gave {found or 'nothing'}. Read {other} instead."
            )

    def __repr__(self) -> str:
        if self.error is not None:
            outcome = f"error={self.error!r}"
        elif self.has_classes:
            best = self.top(1)
            outcome = f"top={best[0].label!r} ({best[0].score:.3g})" if best else "top=None"
        elif self.has_detections:
            outcome = f"detections={[found.label for found in self.detections]}"
        else:
            outcome = f"outputs={self.shapes}"
        return f"<Result {self.frame} {self.source!r} {outcome} {self.latency_ms:.1f} ms>"
