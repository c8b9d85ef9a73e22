"""The sampler's graph, fed by a real Sequence."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from layerline.core.values import Sampling
from layerline.engine.ort import OrtEngine
from layerline.initializer.schedule.sequence import Sequence
from layerline.models.load.language.sampler import INPUTS, sampler_nodes

CHANCES = np.array([0.05, 0.4, 0.02, 0.25, 0.1, 0.18])
DRAWS = 3000


def sampler(size):
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, [None, size])
    sampled = helper.make_tensor_value_info("sampled", TensorProto.INT64, None)
    graph = helper.make_graph(sampler_nodes("logits", size), "g", [logits, *INPUTS], [sampled])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    engine = OrtEngine(model.SerializeToString(), threads=1)

    def sample(logits, prompt=(0,), answer=(), **settings):
        sequence = Sequence(prompt, 99, Sampling(**settings), ())
        sequence.tokens += answer
        inputs = sequence.inputs(sequence.tokens, *[len(sequence.tokens) - 1] * 2)
        return engine.run({**inputs, "logits": np.float32([logits])})["sampled"].item()

    return sample


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"temperature": 0}, [0, 1, 0, 0, 0, 0]),
        ({"temperature": 1e-4}, [0, 1, 0, 0, 0, 0]),
        ({}, CHANCES),
        ({"temperature": 0.5}, CHANCES**2),
        ({"top_k": 2}, [0, 0.4, 0, 0.25, 0, 0]),
        ({"top_k": 99}, CHANCES),
        ({"top_p": 0.7}, [0, 0.4, 0, 0.25, 0, 0.18]),
        ({"top_p": 0.01}, [0, 1, 0, 0, 0, 0]),
        ({"top_k": 3, "top_p": 0.7}, [0, 0.4, 0, 0.25, 0, 0]),
    ],
    ids=str,
)
def test_tokens_come_as_often_as_their_chances_say(settings, expected):
    sample, settings = sampler(len(CHANCES)), {"temperature": 1, **settings}
    drawn = [sample(np.log(CHANCES), seed=seed, **settings) for seed in range(DRAWS)]
    shares, expected = np.bincount(drawn, minlength=6) / DRAWS, np.divide(expected, sum(expected))
    assert shares == pytest.approx(expected, abs=0.03)
    assert np.array_equal(shares > 0, expected > 0)


def test_a_draw_depends_on_the_seed_and_the_position_alone():
    sample, flat = sampler(1000), np.zeros(1000)
    first = sample(flat, [1, 2, 3], temperature=1, seed=7)
    assert sample(flat, [4], [5, 6], temperature=1, seed=7) == first
    assert sample(flat, [1, 2, 3], temperature=1, seed=8) != first
    assert sample(flat, [1, 2], temperature=1, seed=7) != first


def test_rounding_errors_do_not_change_draws_from_a_long_tail():
    sample, random = sampler(50_000), np.random.default_rng(0)
    logits = random.normal(size=50_000)
    rounded = logits + random.normal(0, 1e-4, 50_000)
    for seed in range(100):
        assert sample(logits, temperature=1, seed=seed) == sample(rounded, temperature=1, seed=seed)


@pytest.mark.parametrize(
    ("logits", "settings", "expected"),
    [
        ([3.0, 2.9, 2.8, 2.0], {}, 0),
        ([3.0, 2.9, 2.8, 2.0], {"repetition_penalty": 1.6}, 3),
        ([-1.0, -1.1, -1.2, -1.5], {"repetition_penalty": 1.6}, 3),
        ([1.0, 2.0, 2.5, 0.0], {"presence_penalty": 1.0}, 2),
        ([1.0, 2.0, 2.5, 0.0], {"presence_penalty": 2.0}, 0),
        ([0.0, 2.0, 2.5, 0.0], {"frequency_penalty": 0.7}, 1),
    ],
)
def test_penalties(logits, settings, expected):
    assert sampler(4)(logits, prompt=[0], answer=[1, 2, 2], **settings) == expected
