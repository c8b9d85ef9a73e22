"""Conversations under random faults: see support/simulator/sequences."""

from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import pytest

from layerline.initializer.schedule.run import Run
from layerline.initializer.schedule.sequences import SequenceTraffic
from layerline.initializer.schedule.slots import Slots
from layerline.node.schedule.forwarding import Forwarder
from layerline.node.schedule.state import SlotState
from support.simulator import Violation, simulate
from support.simulator.bugs import plant
from support.simulator.sequences import SequenceWorld

QUICK_SEEDS = 700
ALL_SEEDS = 100_000
BATCH = 5000

SITUATIONS = {
    "a batch of several sequences",
    "a stale guess is cancelled",
    "an answer with right and wrong guesses",
    "several guesses in one piece",
    "a cancelled answer",
    "a change of deployment with frames in flight",
    "a late result",
    "a piece is refused",
    "a replay in mid-answer",
    "a sequence waits",
    "a spare steps in",
    "a step that is cancelled before it runs",
    "a turn goes on from kept state",
    "an answer",
    "an error for a part with no node left",
    "an error for a token that fails",
    "an error for three crashes",
    "an eviction",
    "an initializer dies in mid-run",
    "several sequences at once",
    "state is lost",
    "two workers run at once",
    *(mishap.__name__ for mishap in SequenceWorld.MISHAPS),
}

converse = partial(simulate, kind=SequenceWorld)


def test_answers_stay_right_through_every_situation():
    seeds_with = Counter(situation for seed in range(QUICK_SEEDS) for situation in converse(seed))
    assert {situation for situation, seeds in seeds_with.items() if seeds >= 5} >= SITUATIONS


def test_pieces_that_wait_to_be_joined_do_not_make_a_sequence_too_large():
    assert "an answer" in converse(15198)


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("first", range(0, ALL_SEEDS, BATCH))
def test_a_hundred_thousand_seeds_with_sequences(first):
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        list(pool.map(converse, range(first, first + BATCH), chunksize=100))


# A method, a piece of its source, the bug to put in its place, and the referee's complaint.
BUGS = {
    "a piece runs whoever wrote the position before it": (
        (SlotState, "begin", "before != [piece.after]", "False"),
        "wrong state",
    ),
    "a slot's pieces run side by side": (
        (Forwarder, "_run_next", "not state.is_running and ", ""),
        "state was lost",
    ),
    "a slot's tokens are kept beyond the shared start": (
        (
            Slots,
            "claim",
            "best.shared_length(tokens)\n",
            "min(len(best.tokens), len(tokens) - 1)\n",
        ),
        "wrong state",
    ),
    "a slot in use is taken": (
        (Slots, "_new", "- {slot.numbers[part] for slot in here}", ""),
        "state was lost",
    ),
    "a cancelled sequence keeps its slot": (
        (
            SequenceTraffic,
            "cancel",
            "run.slots.release(self._runs.pop(frame).slot)",
            "del self._runs[frame]",
        ),
        "never be evicted",
    ),
    "what followed a wrong guess is believed": (
        (Run, "accept", "if guess != token:", "if guess is None:"),
        "wrong state",
    ),
    "a piece cancels those that it follows": (
        (Forwarder, "_cancel_overwritten", "overwrites(step.piece, other.piece)", "other != step"),
        "was lost",
    ),
    "the inputs of a cancelled guess wait for ever": (
        (Forwarder, "_cancel_overwritten", "self._joins.drop_earlier_pieces(step.key)", "pass"),
        "left with pieces",
    ),
    "lost state is not reported": (
        (Forwarder, "_run_next", "if is_wanted:", "if False:"),
        "was lost",
    ),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_bug_planted_in_the_products_own_code_is_caught(monkeypatch, bug):
    change, complaint = BUGS[bug]
    plant(monkeypatch, *change)

    def complaints():
        for seed in range(QUICK_SEEDS):
            try:
                converse(seed)
            except Violation as violation:
                yield str(violation)

    assert any(complaint in made for made in complaints())
