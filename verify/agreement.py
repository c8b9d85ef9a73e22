"""How well one run's outputs agree with another's, and with the truth."""

from dataclasses import dataclass, field

import numpy as np

from ..core.values import Array, Tensors
from ..results.tasks.base import is_numeric
from ..results.tasks.classify import Ranking
from ..results.tasks.scoring import Scoring
from .answers import Tally, answer_of


@dataclass
class Agreement:
    rtol: float
    atol: float
    scoring: Scoring = Scoring()  # noqa: RUF009  It is frozen.
    lossy: bool = False
    """Whether values may be off by any finite amount."""
    frames: int = 0
    different: int = 0
    first_difference: str = ""
    largest: float = 0.0
    answers: Tally = field(default_factory=Tally)
    largest_error: float = 0.0
    """A frame's error is the relative one of its worst output."""
    _errors: float = 0.0
    _measured: int = 0

    @property
    def mean_error(self) -> float | None:
        return self._errors / self._measured if self._measured else None

    def add(self, source: str, outputs: Tensors, expected: Tensors) -> None:
        self.frames += 1
        problems = [
            f"{source}: '{name}' {problem}"
            for name in expected
            if (problem := self._compare(outputs[name], expected[name]))
        ]
        if problems:
            self.different += 1
            self.first_difference = self.first_difference or problems[0]
        if all(outputs[name].shape == expected[name].shape for name in expected):
            error = max(_relative_error(outputs[name], expected[name]) for name in expected)
            self.largest_error = max(self.largest_error, error)
            self._errors += error
            self._measured += 1
        theirs = answer_of(self.scoring, expected)
        if isinstance(theirs, list) or class_count(self.scoring, expected):
            self.answers.add(answer_of(self.scoring, outputs), theirs)

    def _compare(self, output: Array, expected: Array) -> str | None:
        if (output.dtype, output.shape) != (expected.dtype, expected.shape):
            return f"is {output.dtype} {output.shape}, not {expected.dtype} {expected.shape}"
        if _is_discrete(expected):
            return None if self.lossy or np.array_equal(output, expected) else "has other values"
        ours, theirs = output.astype(np.float64), expected.astype(np.float64)
        with np.errstate(invalid="ignore"):
            gap = float(np.fmax.reduce(np.abs(ours - theirs), axis=None, initial=0))
        self.largest = max(self.largest, gap)
        odd = ~(np.isfinite(ours) & np.isfinite(theirs))
        if not np.array_equal(ours[odd], theirs[odd], equal_nan=True):
            return "differs by NaN or infinity"
        if self.lossy:
            return "holds NaN, in the uncut model too" if np.isnan(ours).any() else None
        if np.allclose(ours, theirs, self.rtol, self.atol, equal_nan=True):
            return None
        return f"is off by up to {gap:.3g}"


@dataclass
class Accuracy:
    scoring: Scoring
    pictures: int = 0
    top_1: int = 0
    top_5: int = 0

    def add(self, outputs: Tensors, true_class: int) -> None:
        best = _best(self.scoring, outputs, 5)
        self.pictures += 1
        self.top_1 += true_class in best[:1]
        self.top_5 += true_class in best


def class_count(scoring: Scoring, outputs: Tensors) -> int:
    """0 unless they rank classes. A lone number would be its own top class, whatever its value."""
    found = scoring.read(outputs)
    return found.output.size if isinstance(found, Ranking) and found.output.size > 1 else 0


def _best(scoring: Scoring, outputs: Tensors, k: int) -> list[int]:
    """None at all where NaN decided the order."""
    top = found.top(k) if isinstance(found := scoring.read(outputs), Ranking) else []
    return [] if any(np.isnan(best.score) for best in top) else [best.class_id for best in top]


def _is_discrete(array: Array) -> bool:
    return array.dtype.kind in "iu" or not is_numeric(array)


def _relative_error(output: Array, expected: Array) -> float:
    """The difference's length over the expected one's. Of integers, the share that differ."""
    if _is_discrete(expected) or _is_discrete(output):
        return float(np.mean(output != expected)) if expected.size else 0.0
    ours, theirs = output.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(ours) & np.isfinite(theirs)
    gap = float(np.linalg.norm(ours[finite] - theirs[finite]))
    return gap and gap / (float(np.linalg.norm(theirs[finite])) or gap)
