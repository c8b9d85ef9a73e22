"""How far ahead guessing pays.

A guess is sent on as if it had been sampled, into a stage that would be idle. If it proves right,
the token after it is already on its way. If not, the right token follows it and cancels it.

    stage 1   t  g1 g2 g3 g4 x            t was sampled; g1 proves right, and g2 wrong.
    stage 2      t  g1 g2 g3 g4 x         x takes its place.
    stage 3         t  g1 g2 g3 g4 x
"""

from dataclasses import dataclass

from ...core.values import MAX_BATCH

_FIRST_CHANCE = 0.6
_NEWEST_WEIGHT = 0.1
_WORTH_SENDING = 0.15
"""The least chance that the guesses before one, and it too, are right."""
_TRY_AGAIN_AFTER = 16
"""Tokens without a guess."""
_EXTRA_TOKEN = 0.3
"""What each further token adds to a piece's time, roughly."""


@dataclass
class Tally:
    """A guess counts once all before it have proved right."""

    judged: int = 0
    accepted: int = 0

    @property
    def share(self) -> float | None:
        return self.accepted / self.judged if self.judged else None

    def add(self, is_right: bool) -> None:
        self.judged += 1
        self.accepted += is_right


class Odds:
    """Of a pipeline's next guess, from its last ones."""

    def __init__(self) -> None:
        self.tally = Tally()
        self._chance = _FIRST_CHANCE
        self._unguessed = 0

    def judged(self, is_right: bool) -> None:
        self.tally.add(is_right)
        self._chance += _NEWEST_WEIGHT * (is_right - self._chance)
        self._unguessed = 0

    def sampled_without_a_guess(self) -> None:
        self._unguessed += 1

    def piece_size(self, ahead: int, stages: int) -> int:
        """For the next guesses, after so many that are not judged yet. 0 if they would not pay."""
        chance = min(self._chance, 0.99)
        if chance ** (ahead + 1) < _WORTH_SENDING:
            return int(not ahead and self._unguessed >= _TRY_AGAIN_AFTER)

        def time_between_misses(size: int) -> float:
            """One piece passes all stages, and each further piece adds one stage's time."""
            further = chance**size / (1 - chance**size)
            return (1 + _EXTRA_TOKEN * (size - 1)) * (stages + further)

        return min(range(1, MAX_BATCH + 1), key=time_between_misses)
