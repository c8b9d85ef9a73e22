import json
from datetime import datetime, timedelta, timezone

import numpy as np

from layerline.core.text import printable
from layerline.results.record import as_json, as_record, as_text


def test_the_line_of_a_classifier(make_result):
    assert as_json(make_result(), 2) == (
        '{"frame": 0, "source": "0.jpg", "latency_ms": 41.2, "top": '
        '[{"class": 1, "label": "dog", "score": 0.6}, {"class": 2, "label": "café", "score": 0.3}]}'
    )
    assert as_text(make_result(), 2) == "   0  0.jpg  dog 0.600, café 0.300"


def test_other_models_give_shapes(make_result):
    result = make_result(outputs={"boxes": np.zeros((1, 9, 4)), "names": np.array(["a"], object)})
    assert as_record(result, 5)["outputs"] == {"boxes": [1, 9, 4], "names": [1]}
    assert as_text(result, 5).endswith("boxes [1, 9, 4], names [1]")


def test_a_failed_live_frame_has_its_error_and_its_time_in_utc(make_result):
    time = datetime(2030, 1, 2, 5, 4, 5, 678900, timezone(timedelta(hours=2)))
    assert as_record(make_result(error="no", time=time), 5) == {
        "frame": 0,
        "source": "0.jpg",
        "time": "2030-01-02T03:04:05.678Z",
        "latency_ms": 41.2,
        "error": "no",
    }


def test_scores_that_json_lacks_become_text(make_result):
    record = as_record(make_result(outputs={"p": np.array([np.nan, np.inf, -np.inf])}), 3)
    assert [best["score"] for best in record["top"]] == ["NaN", "Infinity", "-Infinity"]


def test_infinity_outside_the_top_classes_is_still_reported(make_result):
    result = make_result(outputs={"p": np.array([1, -np.inf])})
    assert as_record(result, 1)["not_finite"] == ["p"]
    assert as_text(result, 1).endswith("(NaN or infinity in p)")


def test_printable_disarms_controls_and_keeps_letters():
    assert printable("é猫\x1b[2J\n\x9b\u202e\udce9") == r"é猫\u001b[2J\u000a\u009b\u202e\udce9"


def test_a_hostile_name_is_harmless_in_both_lines_and_exact_in_json(make_result):
    result = make_result(source="a\x1b\x9b\u202e\udce9\\\n.jpg")
    assert as_text(result, 1).isprintable()
    assert as_json(result, 1).isprintable()
    assert json.loads(as_json(result, 1))["source"] == result.source
