import math

import numpy as np
import pytest

import layerline
from layerline.errors import FrameError
from layerline.node.schedule.batches import Batches
from support.graphs import Sketch, Whole, assert_equal_outputs, distinct_input, save

FOR_EVER = {"wait_ms": 10_000}


def on_one(address, model, batch):
    return {"model": str(model), "roles": {"all": {"nodes": address, "batch": batch}}}


def test_what_is_waiting_goes_together_and_nothing_waits_for_more():
    batches = Batches()
    for item in "aAbcdB":
        batches.add(item, item.isupper(), size=3, due=0)
    assert [batches.take(0) for _ in range(4)] == [[*"abc"], [*"AB"], ["d"], []]
    assert batches.next_due == math.inf


def test_a_batch_waits_until_it_is_full_or_due_and_holds_up_nothing():
    batches = Batches()
    batches.add("first", "kind", size=2, due=5)
    batches.add("other", None, size=1, due=9)
    assert (batches.take(1), batches.take(1), batches.next_due) == (["other"], [], 5)
    batches.add("second", "kind", size=2, due=6)
    batches.add("third", "kind", size=2, due=7)
    assert [batches.take(now) for now in (2, 6, 7)] == [["first", "second"], [], ["third"]]


def test_each_frame_of_a_batch_gets_its_own_result(nodes, small_model):
    frames, whole = [distinct_input(number) for number in range(16)], Whole(small_model)
    with layerline.connect(on_one(nodes[0], small_model, {"size": 4} | FOR_EVER)) as cluster:
        for frame, result in zip(frames, cluster.map(frames), strict=True):
            assert_equal_outputs(result.outputs, whole(frame))
            assert result.hops[0].batch == 4


def test_a_lone_frame_needs_no_others(nodes, small_model):
    with layerline.connect(on_one(nodes[0], small_model, 8)) as cluster:
        assert cluster.infer(distinct_input(0)).hops[0].batch == 1


def test_a_bad_frame_fails_alone_and_other_shapes_wait_for_their_like(nodes, tmp_path):
    sketch = Sketch()
    looked_up = sketch.add("Gather", sketch.normal(5, 3), sketch.input("ids", ["n", "k"], np.int64))
    path = save(sketch.model(looked_up), tmp_path / "m.onnx")
    frames = [{"ids": np.array([ids])} for ids in ([1], [2, 3], [99], [4, 0])]
    with layerline.connect(on_one(nodes[0], path, {"size": 2} | FOR_EVER)) as cluster:
        futures = [cluster.submit(frame) for frame in frames]
        with pytest.raises(FrameError, match="out of data bounds"):
            futures[2].result()
        for number, batch in ((0, 1), (1, 2), (3, 2)):
            assert_equal_outputs(futures[number].result().outputs, Whole(path)(frames[number]))
            assert futures[number].result().hops[0].batch == batch


def test_a_slice_that_would_mix_frames_runs_them_apart_and_says_so(nodes, tmp_path, caplog):
    sketch = Sketch()
    mixed = sketch.add("Softmax", sketch.input("x", ["n", 3]), axis=0, name="across")
    path = save(sketch.model(mixed), tmp_path / "m.onnx")
    frames = [{"x": sketch.normal(2, 3)} for _ in range(8)]
    with layerline.connect(on_one(nodes[0], path, {"size": 4} | FOR_EVER)) as cluster:
        for frame, result in zip(frames, cluster.map(frames), strict=True):
            assert_equal_outputs(result.outputs, Whole(path)(frame))
    assert "role 'all' runs one frame at a time: at 'across'" in caplog.text


def test_an_older_frame_goes_first_but_never_ahead_of_another_pipeline():
    batches = Batches()
    for pipeline, frame in [("a", 8), ("b", 50), ("a", 9), ("a", 3), ("b", 51)]:
        batches.add(frame, None, 1, 0, pipeline, frame)
    assert [batches.take(0) for _ in range(5)] == [[3], [8], [50], [9], [51]]
