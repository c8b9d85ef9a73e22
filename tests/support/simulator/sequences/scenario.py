"""A random chain of stages, and the conversations that its initializers will hold."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from layerline.core import sequence_names as names
from layerline.core.values import (
    INITIALIZER,
    MAX_BATCH,
    Address,
    Deployment,
    Edge,
    Part,
    Slice,
    State,
)

from ..scenario import (
    AMPLE_BYTES,
    AMPLE_FRAMES,
    Flaw,
    Machine,
    Scenario,
    addresses_of,
    draw_placement,
)

CONTEXT = 128
STATE = State(
    *(tuple(f"{kind}{n}" for n in range(MAX_BATCH)) for kind in ("state", "next")), (CONTEXT, 1)
)
VOCABULARY = 1000
POISONS = {VOCABULARY: Flaw.FAILS, VOCABULARY + 1: Flaw.CRASHES}
"""Tokens that the model never gives. They do their harm in the first part."""

_LARGEST_PIECE_BYTES = 32 * 9 + 8


@dataclass(frozen=True)
class Layout:
    placement: tuple
    spares: tuple
    costs: tuple

    @cached_property
    def edges(self):
        """The last part joins what the one before it sends with what the initializer does."""
        last = len(self.placement) - 1
        return (
            Edge(names.TOKENS, INITIALIZER, 0),
            *(Edge(str(part), part, part + 1) for part in range(last)),
            *(Edge(name, INITIALIZER, last) for name in (names.IS_SAMPLED, names.DRAWS)),
            Edge(names.SAMPLED, last, INITIALIZER),
        )

    @cached_property
    def deployment(self):
        parts = tuple(Part(str(n), Slice(""), state=(STATE,)) for n in range(len(self.placement)))
        return Deployment("deployment", parts, self.edges, inputs=(), outputs={}, context=CONTEXT)


class Draft(NamedTuple):
    chance: float
    """That a guess is right."""
    seconds: float


class Turn(NamedTuple):
    kept: float
    """The share of the conversation so far that it begins with."""
    message: list
    max_tokens: int
    seed: int
    stop_after: int | None
    """Tokens, as a stop string would have it."""
    cancel_after_s: float | None
    draft: Draft | None


class Workload(NamedTuple):
    layout: Layout
    conversations: list
    window: int = AMPLE_FRAMES

    @property
    def passes(self):
        turns = [turn for each in self.conversations for turn in each]
        return sum(turn.max_tokens + len(turn.message) // 6 for turn in turns)


def draw_scenario(chance):
    parts = chance.choice((1, 2, 2, 3, 3, 4))
    spares = tuple(Address(f"spare{n}") for n in range(chance.choice((0, 0, 1, 2))))
    costs = tuple(chance.choice((1, 1, 0.05)) for _ in range(parts))
    layout = Layout(draw_placement(parts, chance), spares, costs)
    step_s = chance.choice((0.002, 0.03, 0.03, 0.3, 3))
    tightness = chance.choice((0, 0, 0, 0.5))
    machines = {
        address: _draw_machine(step_s, parts, chance.random() < tightness, chance)
        for address in addresses_of(layout)
    }
    count = chance.choice((1, 1, 1, 2))
    workloads = [
        Workload(layout, _draw_conversations(chance.randint(1, 4 // count), step_s, chance))
        for _ in range(count)
    ]
    return Scenario(machines, workloads, jitter=chance.choice((0, 0.1, 0.9)))


def _draw_machine(step_s, parts, is_tight, chance):
    step_s, slots = step_s * chance.choice((1, 1, 0.3, 3)), chance.choice((1, 1, 2, 3))
    if not is_tight:
        return Machine(AMPLE_FRAMES, AMPLE_BYTES, step_s, slots)
    frames = chance.choice((1, 2, AMPLE_FRAMES))
    return Machine(frames, int(_LARGEST_PIECE_BYTES * chance.uniform(1, 3)), step_s, slots)


def _draw_conversations(count, step_s, chance):
    flawed, greeting = chance.choice((0, 0, 0.15)), chance.choice(([], [1, 2, 3]))
    draft = Draft(chance.choice((0, 0.6, 0.6, 1)), step_s * chance.choice((0, 0.3, 0.3, 5)))
    draft = chance.choice((draft, None))

    def turn():
        message = [chance.randrange(VOCABULARY) for _ in range(chance.choice((1, 3, 12, 30)))]
        if chance.random() < flawed:
            message[chance.randrange(len(message))] = chance.choice(list(POISONS))
        return Turn(
            kept=chance.choice((1, 1, 1, 0.7, 0)),
            message=greeting + message,
            max_tokens=chance.randint(1, 9 if draft else 5),
            seed=chance.randrange(3),
            stop_after=chance.choice((None, None, None, 2)),
            cancel_after_s=chance.uniform(0, 8 * step_s) if chance.random() < 0.25 else None,
            draft=draft,
        )

    return [[turn() for _ in range(chance.randint(1, 3))] for _ in range(count)]
