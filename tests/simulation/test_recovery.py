"""The promise, the bounds and the end of the run, under random faults: see support/simulator."""

from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from layerline.engine.part import PartRunner
from layerline.initializer.schedule import dispatcher
from layerline.initializer.schedule.dispatcher import Dispatcher
from layerline.initializer.schedule.traffic import FrameTraffic, Traffic
from layerline.node.schedule import forwarding
from layerline.node.schedule.forwarding import Forwarder
from layerline.node.schedule.join import JoinBuffer, JoinKey
from support.simulator import Violation, simulate
from support.simulator.bugs import plant
from support.simulator.mishaps import MISHAPS
from support.simulator.run import World

QUICK_SEEDS = 1000
ALL_SEEDS = 100_000
BATCH = 5000

SITUATIONS = {
    "a batch fails, and its frames run apart",
    "a batch of several frames",
    "a batch of two initializers' frames",
    "a change of deployment with frames in flight",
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
    "a short step overtakes a long one",
    "a slow consumer fills the reorder buffer",
    "a spare moves on",
    "a spare steps in",
    "a step that is cancelled before it runs",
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
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        list(pool.map(simulate, range(first, first + BATCH), chunksize=100))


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
    monkeypatch.setattr(forwarding, "JoinKey", KeyWithoutAttemptNumber)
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


# A method, a piece of its source, the bug to put in its place, and the referee's complaint.
BUGS = {
    "a replay keeps the outputs of an earlier attempt": (
        (FrameTraffic, "_send", "route, {}", "route, flight.outputs"),
        "got the data of another frame or attempt",
    ),
    "a late result is taken": (
        (
            Traffic,
            "received",
            "self.dispatcher.is_current(attempt)",
            "attempt.frame in self.dispatcher._in_flight",
        ),
        "got the data of another frame or attempt",
    ),
    "a broken link is ignored": (
        (Traffic, "received", "self.dispatcher.link_down(", "False and self.dispatcher.link_down("),
        "was lost",
    ),
    "nodes are not told of abandoned attempts": (
        (Traffic, "_tell_abandoned", "in self._targets", "in ()"),
        "is left with",
    ),
    "a frame is sent again before all dead nodes are known": (
        (Dispatcher, "_blame", "now + ", "now - "),
        "blamed twice",
    ),
    "room is kept when the next hop is down": (
        (Forwarder, "_release_when_sent", "if not links:", "if False:"),
        "is left with",
    ),
    "a refusal is not reported": (
        (Forwarder, "_pass_on", "self._report(refusal, key.attempt, step.part)", "pass"),
        "was lost",
    ),
    "a batch's outputs go to the wrong frames": (
        (PartRunner, "compute", "np.split(array, ", "np.split(array[::-1], "),
        "got the data of another frame or attempt",
    ),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_bug_planted_in_the_products_own_code_is_caught(monkeypatch, bug):
    change, complaint = BUGS[bug]
    plant(monkeypatch, *change)
    assert_some_seed_fails(complaint)
