"""How much of a prompt may be in flight while others are being answered on the same nodes.

Their tokens wait behind its pieces. What a piece costs differs between models and boards, and
grows along the prompt, so the allowance follows the delay that those tokens meet.
"""

import math

from ...core.values import MAX_BATCH, MAX_PIECE

_FIRST, _LEAST = 3.0, 0.25
_MOST = MAX_PIECE // MAX_BATCH
"""So that a batch takes no more memory than one full piece."""
_EFFICIENT_SIZE = 4
"""Rather than send smaller pieces, it sends fewer."""

_SLOWER_BY = 2.7
"""How many times its usual time a token may take."""
_GROWTH = 0.1
_NEWEST_WEIGHT = 0.25


class Allowance:
    def __init__(self) -> None:
        self._tokens = _FIRST
        """For each stage that it may use."""
        self._usual_s = 0.0

    def pieces(self, stages: int) -> tuple[int, int]:
        """How many, and of what size."""
        most = max(stages - 1, 1)  # One stage is left for the others' tokens.
        total = max(int(self._tokens * most), 1)
        size = max(total // most, min(total, _EFFICIENT_SIZE))
        return min(total // size, most), size

    def token_returned(self, seconds: float, load: int, is_beside_a_prompt: bool) -> None:
        """`load` is the answers for each stage. They slow each other by about its square root."""
        seconds, usual = seconds / math.sqrt(load), self._usual_s
        if not is_beside_a_prompt:
            self._usual_s += (seconds - usual) * (_NEWEST_WEIGHT if usual else 1)
            self._tokens = _FIRST
        elif usual and (ratio := seconds / usual) > _SLOWER_BY:
            self._tokens = max(self._tokens * (_SLOWER_BY - 1) / (ratio - 1), _LEAST)
        elif usual:
            self._tokens = min(self._tokens * (1 + _GROWTH * (_SLOWER_BY - ratio)), _MOST)
