"""The memory and time that a stretch of a language model takes on a node."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...core.values import Address, piece_size
from ...models.footprint import Footprint
from ..costs.facts import Machine

TYPICAL_TOKENS = 256
"""Of the prompt, and of the answer, that plans and forecasts are for."""

_BUSY_WEIGHT = 0.15
"""More would shift blocks off the last stage, and make every prompt wait longer."""

HEADROOM = 10_000_000
"""Left free when choosing: a node's own memory differs a little from start to start."""


class Stage(NamedTuple):
    node: Address
    machine: Machine
    """Its layers are the blocks and then the head, timed for one token."""
    blocks: int
    is_first: bool
    is_last: bool

    @property
    def block_ms(self) -> float:
        return self.machine.layers_ms[0]

    def weights(self, footprint: Footprint) -> int:
        return footprint.stored_bytes(self.blocks, self.is_first, self.is_last)

    def state(self, footprint: Footprint, context: int) -> int:
        """Of one sequence."""
        return self.blocks * footprint.shape.state_bytes * context

    def memory(self, footprint: Footprint, context: int) -> int:
        """With one sequence's state, and without the node's own."""
        loaded = footprint.loaded_bytes(self.blocks, self.is_first, self.is_last, context)
        return loaded + self.state(footprint, context)

    def ms(self, footprint: Footprint, tokens: int, position: int) -> float:
        """For a piece that is not sampled, with the hop after it."""
        machine = self.machine
        # Attention reads the state, as the rest of a block reads its weights.
        reading = 1 + footprint.shape.state_bytes * position / footprint.block.stored
        work = self.blocks * self.block_ms * reading * max(1, tokens * machine.batched_dense)
        bits = 0 if self.is_last else 32 * tokens * footprint.shape.hidden
        return work + machine.round_trip_ms + bits / 1000 / machine.megabits


@dataclass(frozen=True)
class Forecast:
    """For one user, with a prompt and an answer of `tokens` each."""

    tokens: int
    first_token_ms: float
    token_ms: float
    slowest_ms: float
    """Of a token's stages. It sets the pace when other users or guesses keep them all busy."""

    @property
    def tokens_per_second(self) -> float:
        return 1000 / self.token_ms

    @property
    def weighted_ms(self) -> float:
        """A turn, and a little for the slowest stage."""
        return self.first_token_ms + self.tokens * (self.token_ms + _BUSY_WEIGHT * self.slowest_ms)


def forecast(stages: Sequence[Stage], footprint: Footprint, context: int) -> Forecast:
    tokens = max(min(TYPICAL_TOKENS, context // 2), 1)
    sampling = stages[-1].machine.layers_ms[-1]
    size = min(piece_size(tokens, len(stages)), tokens)
    pieces = [stage.ms(footprint, size, tokens // 2) for stage in stages]
    steps = [stage.ms(footprint, 1, 3 * tokens // 2) for stage in stages]
    steps[-1] += sampling
    return Forecast(
        tokens,
        first_token_ms=sum(pieces) + (math.ceil(tokens / size) - 1) * max(pieces) + sampling,
        token_ms=sum(steps),
        slowest_ms=max(steps),
    )
