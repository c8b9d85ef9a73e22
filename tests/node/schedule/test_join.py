from hypothesis import given, settings
from hypothesis import strategies as st

from layerline.core.values import Attempt
from layerline.node.schedule.join import JoinBuffer, JoinKey, Outcome

PAIR = ("a", "b")


def key(frame, attempt=0, pipeline="p", part=0):
    return JoinKey(pipeline, "deployment", part, Attempt(frame, attempt))


def buffer(max_frames=100, max_bytes=100):
    joins = JoinBuffer(max_frames, max_bytes)
    joins.open("p")
    joins.open("q")
    return joins


@settings(max_examples=300)
@given(st.integers(1, 4), st.data())
def test_shards_in_any_order_from_two_initializers_never_mix(shards, data):
    names = [f"shard{number}" for number in range(shards)]
    keys = [key(f, attempt, pipeline) for f in range(3) for attempt in (0, 1) for pipeline in "pq"]
    joins, joined = buffer(), []
    for sent, name in data.draw(st.permutations([(k, name) for k in keys for name in names])):
        outcome = joins.add(sent, name, (sent, name), 1, names)
        if outcome is not Outcome.WAITING:
            assert outcome == {name: (sent, name) for name in names}
            joined.append(sent)
            joins.release(sent)
    assert sorted(joined) == sorted(keys)
    assert (len(joins), joins.bytes) == (0, 0)


def test_an_abandoned_attempt_is_dropped_and_its_late_tensors_too():
    joins = buffer()
    joins.add(key(5), "a", "old", 10, PAIR)
    joins.abandon("p", 0, [Attempt(5, 0)])
    assert joins.add(key(5), "b", "late", 10, PAIR) is Outcome.UNWANTED
    assert joins.bytes == 0
    joins.add(key(5, attempt=1), "b", "new b", 10, PAIR)
    assert joins.add(key(5, attempt=1), "a", "new a", 10, PAIR) == {"a": "new a", "b": "new b"}


def test_frames_before_the_oldest_and_those_of_a_closed_pipeline_are_freed():
    joins = buffer()
    for held in (key(1), key(2), key(1, pipeline="q")):
        joins.add(held, "a", None, 10, PAIR)
    joins.abandon("p", oldest=2)
    assert joins.bytes == 20
    joins.close("q")
    assert joins.bytes == 10


def test_a_full_node_refuses_a_frame_and_all_that_is_left_of_it():
    joins = buffer(max_frames=1)
    joins.add(key(0), "a", None, 1, PAIR)
    assert joins.add(key(1), "a", None, 1, PAIR) is Outcome.REFUSED
    assert joins.add(key(0), "b", None, 1, PAIR) == {"a": None, "b": None}
    joins.release(key(0))
    assert joins.add(key(1), "b", None, 1, PAIR) is Outcome.UNWANTED


def test_room_for_a_large_shard_is_reserved_when_the_small_one_comes():
    joins = buffer()
    joins.add(key(0), "a", None, 10, PAIR)
    joins.add(key(0), "b", None, 50, PAIR)
    joins.release(key(0))
    assert joins.add(key(1), "a", None, 10, PAIR) is Outcome.WAITING
    assert joins.add(key(2), "a", None, 10, PAIR) is Outcome.REFUSED
    assert joins.add(key(1), "b", None, 50, PAIR) == {"a": None, "b": None}


def test_a_frame_that_could_never_fit_is_not_merely_refused():
    joins = buffer()
    joins.add(key(0), "a", None, 60, PAIR)
    assert joins.add(key(0), "b", None, 60, PAIR) is Outcome.TOO_LARGE
    assert joins.bytes == 0


def test_outputs_take_the_room_of_their_inputs_and_a_refusal_frees_it():
    joins = buffer()
    for frame in (0, 1):
        joins.add(key(frame), "a", None, 10, ["a"])
    assert joins.ran(key(0), 80) is None
    assert joins.bytes == 90
    assert joins.ran(key(1), 80) is Outcome.REFUSED
    assert joins.bytes == 80


def test_an_attempt_is_never_refused_for_room_that_it_holds_itself():
    joins = buffer(max_frames=1)
    joins.add(key(0, part=0), "a", None, 80, ["a"])
    assert joins.add(key(0, part=1), "a", "next", 80, ["a"]) == {"a": "next"}
