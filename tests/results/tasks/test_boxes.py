"""Outputs read as boxes, and the files that hold them."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

from layerline.core.fit import spans
from layerline.core.values import PictureInput
from layerline.errors import ConfigError, FrameError
from layerline.results.record import as_json, as_text
from layerline.results.result import Result
from layerline.results.sinks.open import open_sinks
from layerline.results.tasks.choose import checked_score, chosen_classes
from layerline.results.tasks.decoders import AnchorColumns, ObjectRows
from layerline.results.tasks.detect import MAX_BOXES, Detect
from layerline.results.tasks.scoring import Scoring

LABELS = {0: "person", 1: "traffic light", 2: "salt, coarse"}


def anchors(*boxes, fitted=None, **scoring):
    """A result from boxes given as left, top, right, bottom, score and class."""
    output = np.zeros((1, 7, len(boxes) + 1), np.float32)
    for column, (left, top, right, bottom, score, class_id) in enumerate(boxes):
        output[0, :4, column] = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
        output[0, 4 + class_id, column] = score
    scoring = Scoring(
        labels=LABELS, task=Detect(AnchorColumns(3)), **{"min_score": 0.25, **scoring}
    )
    return Result(0, "a.jpg", {"output0": output}, 1.0, scoring=scoring, spans=fitted)


def rows(frame, count, **fields):
    output = np.float32([[[n, 2, n + 10.25, 20, 0.5, 1] for n in range(count)] + [[0] * 6]])
    outputs = {} if fields else {"output0": output}
    scoring = Scoring(labels=LABELS, task=Detect(ObjectRows()))
    return Result(frame, f"{frame}.jpg", outputs, 1.0, scoring=scoring, **fields)


def summary(result):
    return [(found.class_id, round(found.score, 2)) for found in result.detections]


def test_a_box_suppresses_only_near_ones_of_its_own_class():
    result = anchors(
        (0, 0, 100, 71, 0.6, 0),
        (0, 0, 100, 100, 0.9, 0),
        (0, 0, 100, 100, 0.8, 1),
        (0, 0, 100, 69, 0.5, 0),  # Near only to a box that is suppressed itself.
    )
    assert summary(result) == [(0, 0.9), (1, 0.8), (0, 0.5)]


def test_boxes_that_the_graph_chose_are_not_suppressed_again():
    assert len(rows(0, 3).detections) == 3


def test_a_score_at_the_threshold_is_kept_and_zeros_never_are():
    boxes = (0, 0, 9, 9, 0.7, 0), (20, 0, 29, 9, 0.69, 0), (40, 0, 49, 9, 0, 0)
    assert summary(anchors(*boxes, min_score=0.7)) == [(0, 0.7)]
    assert summary(anchors(*boxes, min_score=0)) == [(0, 0.7), (0, 0.69)]


def test_unwanted_classes_take_none_of_the_places():
    crowd = [(n * 10, 0, n * 10 + 9, 9, 0.9, 0) for n in range(MAX_BOXES + 5)]
    boxes = (*crowd, (0, 0, 9, 9, 0.3, 1))
    assert summary(anchors(*boxes)) == [(0, 0.9)] * MAX_BOXES
    assert summary(anchors(*boxes, classes=frozenset({1}))) == [(1, 0.3)]


def test_boxes_end_at_the_pictures_edge_and_those_in_the_bars_go():
    fitted = spans((200, 100), PictureInput("images", 100, 100, "letterbox"))
    result = anchors((-5, 20, 50, 90, 0.9, 0), (10, 2, 30, 20, 0.8, 1), fitted=fitted)
    assert [found.box for found in result.detections] == [(0, 0, 100, 100)]


def test_numbers_that_are_not_finite_give_no_box_and_are_reported():
    result = anchors((0, 0, np.nan, 9, 0.9, 0), (0, 0, 9, 9, np.nan, 0), (0, 0, 9, 9, 0.5, 1))
    record = json.loads(as_json(result, 5))
    assert [found["class"] for found in record["detections"]] == [1]
    assert record["not_finite"] == ["output0"]


def test_lines_hold_every_box_and_text_the_best():
    assert json.loads(as_json(rows(0, 2), 1))["detections"][1] == {
        "class": 1,
        "label": "traffic light",
        "score": 0.5,
        "box": [1, 2, 11.2, 20],
    }
    assert json.loads(as_json(rows(0, 0), 1)).keys() == {
        "frame",
        "source",
        "latency_ms",
        "detections",
    }
    assert as_text(rows(0, 3), 1).endswith("traffic light 0.50 [0 2 10 20], and 2 more")
    assert as_text(rows(0, 0), 1).endswith("0.jpg  nothing")


def test_asking_for_what_a_result_lacks_says_what_it_has(make_result):
    with pytest.raises(ConfigError, match="Read `detections` instead"):
        rows(0, 1).top()
    with pytest.raises(ConfigError, match=r"Read top\(\) instead"):
        _ = make_result().detections
    with pytest.raises(FrameError, match="failed: broken"):
        _ = rows(0, 1, error="broken").detections


def test_a_classifier_is_filtered_before_its_best_are_counted(make_result):
    def top(k, **scoring):
        return [best.class_id for best in make_result(scoring=Scoring(**scoring)).top(k)]

    assert top(1, classes=frozenset({0, 2})) == [2]
    assert top(5, min_score=0.3) == [1, 2]
    assert "top=None" in repr(make_result(scoring=Scoring(min_score=0.9)))


@pytest.mark.parametrize(
    ("wanted", "chosen"),
    [
        ("Person, traffic_light,", {0, 1}),
        (["2", "person"], {0, 2}),
        (["salt, coarse", np.int64(0)], {0, 2}),
        (0, {0}),
    ],
)
def test_classes_go_by_name_or_number(wanted, chosen):
    assert chosen_classes(wanted, LABELS, 3) == chosen


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ("persn", "Did you mean 'person'"),
        ("xyz", "They are person, traffic light"),
        ("3", "0 to 2"),
        ([-1], "not among"),
        (" ,", "names no class"),
        ([1.5], "names and numbers"),
    ],
)
def test_a_class_that_the_model_lacks_is_refused(wanted, message):
    with pytest.raises(ConfigError, match=message):
        chosen_classes(wanted, LABELS, 3)


@pytest.mark.parametrize("score", [50, -0.1, float("nan"), "0.5"])
def test_a_score_that_cannot_be_meant_is_refused(score):
    with pytest.raises(ConfigError, match=r"0\.5"):
        checked_score(score, is_share=True)


def write(path, results, existing="refuse"):
    with open_sinks(str(path), None, top_k=1, existing=existing) as sinks:
        for result in results[sinks.first_frame if existing == "resume" else 0 :]:
            sinks.write(result)
    return Path(path).read_text()


def test_csv_has_a_row_for_each_box_even_if_the_first_frame_failed(tmp_path):
    assert write(tmp_path / "a.csv", [rows(0, 0, error="empty"), rows(1, 2), rows(2, 0)]) == (
        "source,frame,rank,class,label,score,error,left,top,right,bottom\n"
        "0.jpg,0,,,,,empty,,,,\n"
        "1.jpg,1,1,1,traffic light,0.5,,0.0,2.0,10.2,20.0\n"
        "1.jpg,1,2,1,traffic light,0.5,,1.0,2.0,11.2,20.0\n"
        "2.jpg,2,,,,,,,,,\n"
    )


def test_a_csv_of_boxes_that_was_cut_off_anywhere_resumes_to_the_same_file(tmp_path):
    results = [rows(0, 1), rows(1, 3), rows(2, 0), rows(3, 0, error="empty"), rows(4, 2)]
    whole = write(path := tmp_path / "a.csv", results)
    for size in range(len(whole) + 1):
        path.write_text(whole[:size])
        assert write(path, results, "resume") == whole, size


def test_a_csv_keeps_the_columns_that_it_was_begun_with(tmp_path, make_result, caplog):
    plain = write(tmp_path / "plain.csv", [make_result(0)])
    boxes = write(tmp_path / "boxes.csv", [rows(0, 2)])
    for name, before, result in (("plain", plain, rows(1, 1)), ("boxes", boxes, make_result(1))):
        after = write(tmp_path / f"{name}.csv", [result], "append")
        assert after.startswith(before)
        assert after != before
        assert len({len(row) for row in csv.reader(after.splitlines())}) == 1
    assert caplog.text.count("without columns for boxes") == 1
