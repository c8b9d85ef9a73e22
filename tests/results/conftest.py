import numpy as np
import pytest

from layerline.results.result import Result
from layerline.results.tasks.scoring import Scoring


@pytest.fixture
def make_result():
    """A result whose classes rank dog, café, 0, unless other outputs or an error are given."""

    def make_result(frame=0, source=None, outputs=None, **fields):
        if outputs is None:
            outputs = {} if "error" in fields else {"probs": np.float32([[0.1, 0.6, 0.3]])}
        fields.setdefault("scoring", Scoring(labels={1: "dog", 2: "café"}))
        return Result(frame, source or f"{frame}.jpg", outputs, 41.23, **fields)

    return make_result
