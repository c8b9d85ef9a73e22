import heapq
from collections import Counter

import pytest

from layerline.core.values import Attempt, Edge
from layerline.initializer.schedule.dispatcher import (
    LONGEST_PAUSE_S,
    SHORTEST_PAUSE_S,
    Abandon,
    Dispatcher,
    GiveUp,
    Send,
)
from layerline.initializer.schedule.router import Router

LATER = 1e9
"""After any pause."""


def chain(*placement, window=8, frames=0, chance=0.5):
    """Parts that each feed the next, with everything up. Each letter is a node."""
    edges = [Edge("x", part, part + 1) for part in range(len(placement) - 1)]
    dispatcher = Dispatcher(Router(tuple(map(tuple, placement)), edges), window, lambda: chance)
    nodes = "".join(placement)
    for source in nodes:
        dispatcher.node_up(source)
        for target in nodes:
            dispatcher.link_up(source, target)
    dispatcher.decide(0)
    for frame in range(frames):
        dispatcher.admit(frame)
    return dispatcher


def sends(dispatcher, now=LATER):
    return [action for action in dispatcher.decide(now) if isinstance(action, Send)]


def routes(dispatcher):
    return ["".join(send.route) for send in sends(dispatcher)]


def attempts(dispatcher, now=LATER):
    return [send.attempt for send in sends(dispatcher, now)]


def crash_and_restart(dispatcher, address):
    dispatcher.node_down(address, crashed=True)
    dispatcher.node_up(address)


def test_equal_replicas_take_turns():
    assert routes(chain("abc", "xy", frames=6)) == ["ax", "by", "cx", "ay", "bx", "cy"]


def test_replicas_take_turns_even_when_each_is_idle_again_in_time():
    dispatcher, taken = chain("abc", window=1, frames=4), ""
    while sent := sends(dispatcher):
        taken += sent[0].route[0]
        dispatcher.finished(sent[0].attempt)
    assert taken == "abca"


def test_a_replica_that_is_three_times_as_fast_gets_three_times_the_frames():
    dispatcher, queues, done = chain("fs", window=4, frames=100), {"f": [], "s": []}, Counter()
    for finishing in "fffs" * 20:
        for send in sends(dispatcher):
            queues[send.route[0]].append(send.attempt)
        if queues[finishing]:
            done[finishing] += dispatcher.finished(queues[finishing].pop(0))
    assert done == {"f": 60, "s": 20}


def test_a_frame_is_sent_when_another_leaves_the_window():
    dispatcher = chain("a", window=2, frames=4)
    assert attempts(dispatcher) == [(0, 0), (1, 0)]
    dispatcher.finished(Attempt(1, 0))
    assert attempts(dispatcher) == [(2, 0)]
    assert dispatcher.oldest == 0


def test_only_the_frames_of_a_lost_node_are_replayed_and_their_late_results_discarded():
    dispatcher = chain("ab", "x", frames=2)
    assert routes(dispatcher) == ["ax", "bx"]
    dispatcher.node_down("b", crashed=False)
    assert dispatcher.decide(0) == [Abandon("b"), Abandon("x"), Send(Attempt(1, 1), ("a", "x"))]
    assert (dispatcher.abandoned, dispatcher.replayed) == ([(1, 0)], 1)
    assert not dispatcher.finished(Attempt(1, 0))
    assert dispatcher.finished(Attempt(1, 1))
    assert not dispatcher.finished(Attempt(1, 1))


def test_frames_wait_for_a_node_that_comes_back():
    dispatcher = chain("a", frames=1)
    dispatcher.node_down("a", crashed=True)
    assert (routes(dispatcher), dispatcher.has_waiting) == ([], True)
    dispatcher.node_up("a")
    assert routes(dispatcher) == ["a"]


def test_a_broken_link_is_avoided_until_it_is_up_while_both_its_nodes_are_used():
    dispatcher = chain("ab", "xy", frames=2)
    assert routes(dispatcher) == ["ax", "by"]
    dispatcher.link_down("a", "x")
    dispatcher.admit(2)
    assert routes(dispatcher) == ["ay", "bx"]
    for address in "by":
        dispatcher.node_down(address, crashed=False)
    assert routes(dispatcher) == []
    dispatcher.link_up("a", "x")
    assert routes(dispatcher) == ["ax"] * 3


def test_a_replica_that_reaches_no_next_node_is_passed_over():
    dispatcher = chain("ab", "x", frames=2)
    dispatcher.link_down("a", "x")
    assert routes(dispatcher) == ["bx", "bx"]


def test_a_node_that_comes_back_must_report_its_links_again():
    dispatcher = chain("a", "x", frames=1)
    crash_and_restart(dispatcher, "a")
    assert routes(dispatcher) == []
    dispatcher.link_up("a", "x")
    assert routes(dispatcher) == ["ax"]


def test_a_refusal_halves_the_window_and_the_oldest_frame_goes_first_after_a_pause():
    dispatcher = chain("a", window=4, frames=8)
    sends(dispatcher)
    dispatcher.refused(Attempt(1, 0), now=0)
    for frame in (0, 2, 3):
        dispatcher.finished(Attempt(frame, 0))
    assert attempts(dispatcher, now=0) == []
    assert attempts(dispatcher, now=dispatcher.paused_until) == [(1, 1), (4, 0)]


def test_the_window_regrows_one_frame_at_a_time_to_its_full_size():
    dispatcher, windows = chain("a", window=4, frames=100), []
    first, *others = attempts(dispatcher)
    dispatcher.refused(first, now=0)
    while others:
        dispatcher.finished(others.pop(0))
        windows.append(dispatcher.window)
        others += attempts(dispatcher)
    assert windows == [2] * 7 + [3] * 12 + [4] * 81


def pause_after_refusal(dispatcher):
    [attempt] = attempts(dispatcher)
    dispatcher.refused(attempt, now=0)
    return dispatcher.paused_until


def test_pauses_grow_while_a_lone_frame_is_refused_and_start_anew_after_a_result():
    dispatcher = chain("a", window=1, frames=2)
    pauses = [pause_after_refusal(dispatcher) for _ in range(50)]
    assert SHORTEST_PAUSE_S == pauses[0] < pauses[1] < pauses[2]
    assert pauses[-2:] == [LONGEST_PAUSE_S] * 2
    dispatcher.finished(*attempts(dispatcher))
    assert pause_after_refusal(dispatcher) == SHORTEST_PAUSE_S


def test_rivals_that_are_refused_together_do_not_come_back_together():
    early, late = (chain("a", frames=1, chance=chance) for chance in (0.1, 0.9))
    assert pause_after_refusal(early) < pause_after_refusal(late)


def test_a_frame_caught_in_two_crashes_travels_alone_and_is_given_up_at_the_third():
    dispatcher = chain("a", frames=2)
    for _ in range(2):
        assert len(sends(dispatcher)) == 2
        crash_and_restart(dispatcher, "a")
    dispatcher.admit(2)
    assert attempts(dispatcher) == [(0, 2)]
    dispatcher.finished(Attempt(0, 2))
    assert attempts(dispatcher) == [(1, 2)]
    crash_and_restart(dispatcher, "a")
    assert dispatcher.decide(LATER) == [GiveUp(1, "a"), Abandon("a"), Send(Attempt(2, 0), ("a",))]


def test_a_crash_counts_even_if_a_neighbour_reports_the_broken_link_first():
    dispatcher = chain("a", "x", frames=1)
    for _ in range(3):
        assert routes(dispatcher) == ["ax"]
        dispatcher.link_down("a", "x")
        crash_and_restart(dispatcher, "x")
        dispatcher.link_up("a", "x")
    assert GiveUp(0, "x") in dispatcher.decide(0)
    assert not dispatcher.has_waiting


@pytest.mark.parametrize(
    "mishap",
    [
        lambda dispatcher, attempt: dispatcher.refused(attempt, now=0),
        lambda dispatcher, _: dispatcher.link_down("a", "x"),
        lambda dispatcher, _: dispatcher.node_down("x", crashed=False),
    ],
    ids=["refusal", "broken link", "silence"],
)
def test_only_crashes_count_against_a_frame(mishap):
    dispatcher = chain("a", "x", frames=1)
    for _ in range(10):
        mishap(dispatcher, *attempts(dispatcher))
        dispatcher.node_up("x")
        dispatcher.link_up("a", "x")
    assert attempts(dispatcher) == [(0, 10)]


def test_a_frame_that_fails_is_not_sent_again_and_its_nodes_are_told():
    dispatcher = chain("a", "x", frames=1)
    assert dispatcher.failed(*attempts(dispatcher))
    assert dispatcher.decide(0) == [Abandon("a"), Abandon("x")]
    assert dispatcher.oldest == 1


def test_two_nodes_that_die_together_count_as_one_crash():
    dispatcher = chain("ab", "xy", frames=1)
    dispatcher.link_down("b", "y")
    assert routes(dispatcher) == ["ax"]
    dispatcher.node_down("a", crashed=True, now=100)
    sends(dispatcher, now=100)
    dispatcher.node_down("x", crashed=True, now=100.1)
    dispatcher.link_up("b", "y")
    dispatcher.admit(1)
    assert [frame for frame, _ in attempts(dispatcher)] == [0, 1]  # A suspect would go alone.


def test_a_refusal_does_not_cut_the_pause_after_a_crash_short():
    dispatcher = chain("ab", frames=2)
    _, second = attempts(dispatcher)
    dispatcher.node_down("a", crashed=True, now=100)
    after_crash = dispatcher.paused_until
    dispatcher.refused(second, now=100)
    assert dispatcher.paused_until == after_crash > 100 + SHORTEST_PAUSE_S


def test_a_suspect_waits_until_nodes_that_died_together_are_known():
    dispatcher = chain("abcd", frames=1)
    for address, now in [("a", 50), ("b", 100)]:
        assert [send.route for send in sends(dispatcher, now)] == [(address,)]
        dispatcher.node_down(address, crashed=True, now=now)
    assert sends(dispatcher, now=100) == []
    dispatcher.node_down("c", crashed=True, now=100.01)
    assert [send.route for send in sends(dispatcher, now=dispatcher.paused_until)] == [("d",)]


def share_and_time(seconds_for_a_frame, frames=600):
    """Replicas that each run one frame at a time, 0.1 s of network away."""
    dispatcher = chain("ab", window=4, frames=frames)
    now, free_at, results, share = 0, dict.fromkeys("ab", 0), [], dict.fromkeys("ab", 0)
    for _ in range(frames):
        for send in sends(dispatcher):
            [node] = send.route
            free_at[node] = max(free_at[node], now + 0.1) + seconds_for_a_frame(node, share[node])
            heapq.heappush(results, (free_at[node], send.attempt))
            share[node] += 1
        now, attempt = heapq.heappop(results)
        dispatcher.finished(attempt)
    return share, now


def test_jitter_does_not_tip_the_balance_between_equal_replicas():
    share, _ = share_and_time(lambda node, n: 1.2 if (n // 4 % 2) == (node == "a") else 0.8)
    assert share == {"a": 300, "b": 300}


@pytest.mark.parametrize("slower", [1.2, 2, 5])
def test_unequal_replicas_do_nearly_the_sum_of_what_each_can(slower):
    _, seconds = share_and_time(lambda node, _: slower if node == "b" else 1)
    assert 600 / seconds > 0.96 * (1 + 1 / slower)
