"""When two answers count as the same, and how sure a share is."""

import pytest

from layerline.results.tasks.detect import Detection
from layerline.verify.answers import Share, Tally


@pytest.mark.parametrize(
    ("hits", "count", "interval"),
    [(81, 263, (0.2553, 0.3662)), (15, 148, (0.0624, 0.1605)), (0, 20, (0, 0.1611))],
)
def test_the_interval_is_wilsons(hits, count, interval):
    """From Newcombe (1998), "Two-sided confidence intervals for the single proportion"."""
    assert Share(hits, count).interval == pytest.approx(interval, abs=1e-4)


def box(score, left=0, kind=1):
    return Detection(class_id=kind, label=None, score=score, box=(left, 0, left + 100, 100))


@pytest.mark.parametrize(
    ("given", "expected", "is_same", "boxes"),
    [
        ([box(0.8, left=17)], [box(0.9)], True, (1, 1)),
        ([box(0.8, left=18)], [box(0.9)], False, (0, 1)),
        ([box(0.9, kind=2)], [box(0.9)], False, (0, 1)),
        ([box(0.49)], [box(0.51)], True, (1, 1)),
        ([box(0.9)], [], False, (0, 0)),
        ([box(0.9), box(0.9, left=300)], [box(0.9)], False, (1, 1)),
        ([box(0.9)], [box(0.9), box(0.8, left=5)], False, (1, 2)),
        (None, [], False, (0, 0)),
    ],
)
def test_boxes_agree_by_class_and_place(given, expected, is_same, boxes):
    tally = Tally()
    tally.add(given, expected)
    assert (tally.frames, tally.boxes) == (Share(is_same, 1), Share(*boxes))


def test_empty_frames_do_not_make_up_for_a_lost_box():
    tally = Tally()
    for nothing_sure in ([], [box(0.4)]):
        tally.add([], nothing_sure)
    assert tally.frames == Share(0, 0)
    tally.add([], [box(0.9)])
    assert tally.frames == Share(0, 1)
