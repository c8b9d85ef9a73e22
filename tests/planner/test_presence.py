from layerline.planner.presence import LOST_AFTER_S, Presence


def changes(is_up, seconds, present=("a", "b")):
    """When the node `b` was lost or taken back, if it is looked at every second."""
    presence, times = Presence(["a", "b"], present, 0), []
    for now in range(seconds):
        before = presence.trusted
        presence.seen("b", is_up(now), now)
        times += [now] * (presence.trusted != before)
    return times


def test_a_node_is_lost_after_ten_seconds_and_soon_taken_back():
    assert changes(lambda now: not 5 <= now < 30, 100) == [15, 32]


def test_shorter_outages_change_nothing():
    assert changes(lambda now: now % 10 == 0, 1000) == []


def test_a_node_that_was_absent_joins():
    assert changes(lambda now: now >= 50, 100, present=["a"]) == [52]


def test_a_flapping_node_is_left_out():
    assert len(changes(lambda now: now % 60 < 40, 86_400)) == 3
    assert len(changes(lambda now: now % 600 < 580, 86_400)) == 11


def test_a_node_that_has_settled_is_forgiven():
    def is_up(now):
        return now % 60 < 40 if now < 600 else not 9000 <= now < 9020

    assert changes(is_up, 10_000)[-3:] == [660, 9010, 9022]


def test_a_flapping_node_is_better_than_none():
    presence = Presence(["a"], ["a"], 0)
    presence.seen("a", False, 0)
    assert presence.is_in_doubt
    presence.seen("a", False, LOST_AFTER_S)
    presence.trust_answering()
    assert not presence.trusted and not presence.is_in_doubt
    presence.seen("a", True, 11)
    assert not presence.trusted
    presence.trust_answering()
    assert presence.trusted == {"a"}
