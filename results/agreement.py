"""How well one run's outputs agree with another's."""

from dataclasses import dataclass

import numpy as np

from ..values import Array, Tensors
from .scoring import Scoring, is_numeric


@dataclass
class Agreement:
    rtol: float
    atol: float
    frames: int = 0
    different: int = 0
    first_difference: str = ""
    largest: float = 0.0
    classified: int = 0
    same_class: int = 0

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
        scoring = Scoring()
        if scoring.applies_to(expected) and scoring.applies_to(outputs):
            [ours], [theirs] = scoring.top(outputs, 1), scoring.top(expected, 1)
            self.classified += 1
            self.same_class += ours.class_id == theirs.class_id

    def _compare(self, output: Array, expected: Array) -> str | None:
        if (output.dtype, output.shape) != (expected.dtype, expected.shape):
            return f"is {output.dtype} {output.shape}, not {expected.dtype} {expected.shape}"
        if expected.dtype.kind in "iu" or not is_numeric(expected):
            return None if np.array_equal(output, expected) else "has other values"
        ours, theirs = output.astype(np.float64), expected.astype(np.float64)
        with np.errstate(invalid="ignore"):
            gap = float(np.fmax.reduce(np.abs(ours - theirs), axis=None, initial=0))
        self.largest = max(self.largest, gap)
        if np.allclose(ours, theirs, self.rtol, self.atol, equal_nan=True):
            return None
        return f"is off by up to {gap:.3g}"
