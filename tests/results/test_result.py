import math

import ml_dtypes
import numpy as np
import pytest

from layerline.errors import LayerlineError
from layerline.results.result import Prediction, Result
from layerline.results.tasks.classify import Classify
from layerline.results.tasks.scoring import Scoring

pytestmark = pytest.mark.filterwarnings("error")


def result_of(row, scores="raw"):
    scoring = Scoring({1: "dog"}, task=Classify(scores))
    return Result(0, "x", {"out": np.asarray(row)}, 1.0, scoring=scoring)


@pytest.mark.parametrize("shape", [(3,), (1, 3), (1, 3, 1, 1), (1, 1, 1, 3)])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.uint8, np.int64, ml_dtypes.bfloat16])
def test_top_ranks_any_row_of_numbers(shape, dtype):
    row = np.array([0, 7, 2], dtype).reshape(shape)
    assert result_of(row).top(2) == [Prediction(1, "dog", 7.0), Prediction(2, "2", 2.0)]


def test_ties_go_to_the_lower_class():
    assert [best.class_id for best in result_of([0, 1] * 50).top()] == [1, 3, 5, 7, 9]


def test_softmax_copes_with_large_logits_and_leaves_the_output_alone():
    result = result_of([1000, 1000 + math.log(3), -math.inf], "softmax")
    assert [best.score for best in result.top()] == pytest.approx([0.75, 0.25, 0])
    assert result.outputs["out"][0] == 1000


def test_sigmoid_keeps_the_order_of_saturated_scores():
    top = result_of([-1000, 0, 100, 200], "sigmoid").top()
    assert [(best.class_id, best.score) for best in top] == [(3, 1), (2, 1), (1, 0.5), (0, 0)]


@pytest.mark.parametrize("scores", ["raw", "softmax", "sigmoid"])
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_nan_and_infinity_come_first_as_themselves(scores, bad):
    [best] = result_of([5, 1, bad], scores).top(1)
    assert (best.class_id, repr(best.score)) == (2, repr(bad))


@pytest.mark.parametrize(
    "outputs",
    [
        {"out": np.zeros((2, 3))},
        {"out": np.zeros((3, 1))},
        {"out": np.zeros((1, 2, 3))},
        {"out": np.zeros((1, 0))},
        {"out": np.zeros(())},
        {"out": np.array(["1", "2"], object)},
        {"out": np.array([True, False])},
        {"out": np.zeros(3), "other": np.zeros(3)},
    ],
)
def test_top_refuses_what_is_not_one_row(make_result, outputs):
    with pytest.raises(LayerlineError, match=r"one row of numbers, but this one gave 'out'"):
        make_result(outputs=outputs).top()


def test_top_of_a_failed_frame_gives_its_error(make_result):
    with pytest.raises(LayerlineError, match=r"Frame 3 \(3.jpg\) failed: cut off"):
        make_result(3, error="cut off").top()


def test_top_refuses_a_negative_count(make_result):
    with pytest.raises(LayerlineError, match="1 or more"):
        make_result().top(-1)


def test_repr_is_short(make_result):
    assert repr(make_result()) == "<Result 0 '0.jpg' top='dog' (0.6) 41.2 ms>"
