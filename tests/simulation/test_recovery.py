"""The promise, the bounds and the end of the run, under random faults: see support/simulator."""

from collections import Counter

import pytest

from layerline.initializer.schedule import dispatcher
from layerline.initializer.schedule.dispatcher import Dispatcher
from layerline.node.schedule.join import JoinBuffer, JoinKey
from support.simulator import Violation, node, simulate
from support.simulator.mishaps import MISHAPS
from support.simulator.run import World

QUICK_SEEDS = 1000
ALL_SEEDS = 100_000
BATCH = 5000

SITUATIONS = {
    "a frame is overtaken",
    "a frame on a broken link between running nodes",
    "a frame on a crashed node",
    "a frame on a silent node",
    "a late result",
    "a late tensor at a node",
    "a refusal at a join of unequal shards",
    "a refusal for another initializer's frames",
    "a result from a replay",
    "a result",
    "a slow consumer fills the reorder buffer",
    "a spare moves on",
    "a spare steps in",
    "a suspect travels alone",
    "a tensor that stays on its node",
    "an error for a frame in three crashes",
    "an error for a frame that fails",
    "an error for a frame that never fits",
    "an error for a part with no node left",
    "an initializer dies in mid-run",
    "an old session beside a new one",
    *(mishap.__name__ for mishap in MISHAPS),
}


def test_a_thousand_seeds_keep_the_promise_through_every_situation():
    seeds_with = Counter(situation for seed in range(QUICK_SEEDS) for situation in simulate(seed))
    assert {situation for situation, seeds in seeds_with.items() if seeds >= 10} == SITUATIONS


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("first", range(0, ALL_SEEDS, BATCH))
def test_a_hundred_thousand_seeds_keep_the_promise(first):
    for seed in range(first, first + BATCH):
        simulate(seed)


def test_a_seed_repeats_exactly():
    for seed in range(20):
        first, second = World(seed), World(seed)
        first.run()
        second.run()
        assert (first.clock.now, first.referee.seen) == (second.clock.now, second.referee.seen)


def assert_some_seed_fails(complaint):
    def complaints():
        for seed in range(QUICK_SEEDS):
            try:
                simulate(seed)
            except Violation as violation:
                yield str(violation)

    assert any(complaint in made for made in complaints())


class KeyWithoutAttemptNumber(JoinKey):
    def __hash__(self):
        return hash((self.pipeline, self.deployment, self.part, self.attempt.frame))

    def __eq__(self, other):
        return self[:3] == other[:3] and self.attempt.frame == other.attempt.frame

    def __ne__(self, other):
        return not self == other


def test_without_the_attempt_number_in_the_join_key_attempts_mix(monkeypatch):
    monkeypatch.setattr(node, "JoinKey", KeyWithoutAttemptNumber)
    assert_some_seed_fails("got the data of another frame or attempt")


def test_without_replay_frames_are_lost(monkeypatch):
    monkeypatch.setattr(Dispatcher, "_routed", lambda self, router, matches: [])
    assert_some_seed_fails("was lost")


def test_without_growing_pauses_refusals_never_end(monkeypatch):
    monkeypatch.setattr(dispatcher, "LONGEST_PAUSE_S", dispatcher.SHORTEST_PAUSE_S)
    assert_some_seed_fails("does not end")


def test_without_dropping_abandoned_attempts_room_leaks(monkeypatch):
    monkeypatch.setattr(JoinBuffer, "_drop_unwanted", lambda self: None)
    assert_some_seed_fails("is left with")


def test_without_a_window_the_bound_is_passed(monkeypatch):
    monkeypatch.setattr(Dispatcher, "_may_send", lambda self: self.has_waiting)
    assert_some_seed_fails("with a window of")


def test_without_refusals_a_node_overflows(monkeypatch):
    monkeypatch.setattr(JoinBuffer, "_has_room", lambda self, key, reserve: True)
    assert_some_seed_fails("frames and")
