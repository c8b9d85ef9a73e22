"""Several sequences in one run, and more than the nodes have room for."""

import signal

import numpy as np
import pytest

import layerline
from layerline import ClusterError
from layerline.cluster.load import load_config
from layerline.core.values import MAX_BATCH, MAX_PIECE, MAX_SLOTS, Sampling
from layerline.engine.ort import OrtEngine
from layerline.engine.sequences import Member, new_buffers, run_members
from layerline.initializer.answers import MAX_WAITING
from layerline.initializer.schedule.sequence import Sequence
from layerline.initializer.schedule.sharing import Allowance
from layerline.models.language import whole_state
from layerline.models.load.importer import import_model
from support.language import TOKENS, Tiny, holding_node, stages

SAMPLINGS = [
    Sampling(),
    Sampling(repetition_penalty=3, frequency_penalty=2),
    Sampling(temperature=2, top_k=2, seed=1),
    Sampling(temperature=2, top_k=40, top_p=0.6, seed=2),
    Sampling(temperature=1, top_p=0.3, presence_penalty=-2, seed=3),
    Sampling(temperature=3, seed=4),
]

_LOGGING = """
import sys
from layerline.engine.part import PartRunner
advance = PartRunner.advance
def logged(runner, members, *others):
    print("Batch of", len(members), file=sys.stderr, flush=True)
    return advance(runner, members, *others)
PartRunner.advance = logged
"""


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_a_member_of_a_batch_gets_what_it_would_alone(precision, tiny_llama):
    model = import_model(load_config(stages(tiny_llama, 1, precision=precision)))
    engine = OrtEngine(model.store.path(model.whole.graph), threads=1)
    state, random = whole_state(model.language.architecture, 64), np.random.default_rng(0)
    texts = [random.integers(len(TOKENS), size=64).tolist() for _ in SAMPLINGS]
    sequences = [
        Sequence(text[:3], 61, each, ()) for text, each in zip(texts, SAMPLINGS, strict=True)
    ]
    joined, apart = ([new_buffers(state) for _ in texts] for _ in range(2))
    lengths = [0] * len(texts)
    while max(lengths) < 60:
        members, alone = [], []
        for n in random.permutation(len(texts))[: random.integers(1, MAX_BATCH + 1)]:
            at = range(lengths[n], lengths[n] + random.integers(1, 5))
            inputs = sequences[n].inputs(
                texts[n][: at.stop], at.start, at.stop - random.integers(4)
            )
            members.append(Member(inputs, at, joined[n]))
            alone += run_members(engine, state, [Member(inputs, at, apart[n])])
            lengths[n] = at.stop
        for ours, its in zip(run_members(engine, state, members), alone, strict=True):
            assert ours["sampled"].tolist() == its["sampled"].tolist()
    np.testing.assert_allclose(joined, apart, atol=1e-4 if precision == "float32" else 0.2)


@pytest.mark.parametrize(("count", "largest"), [(1, MAX_BATCH), (4, 2)])
def test_eight_users_make_batches_that_leave_no_stage_idle(
    count, largest, tiny_llama, processes, nodes
):
    node = processes.patched_node(_LOGGING)
    with layerline.connect(stages(tiny_llama, node.address, *nodes[: count - 1])) as cluster:
        answers = [cluster.generate(f"User {n}", max_tokens=40) for n in range(8)]
        texts = [answer.text for answer in answers]
    assert texts == [Tiny.of().answer(f"User {n}", tokens=40) for n in range(8)]
    assert max(map(int, node.log.wait_for(r"Batch of (\d+)"))) == largest


def test_prompts_wait_for_room_up_to_a_limit(tiny_llama, processes):
    node = holding_node(processes, 0)
    with layerline.connect(stages(tiny_llama, node.address)) as cluster:
        *taken, last = (
            cluster.generate("Hi", max_tokens=2) for _ in range(MAX_SLOTS + MAX_WAITING + 1)
        )
        with pytest.raises(ClusterError, match="64 prompts already wait"):
            _ = last.text
        node.process.send_signal(signal.SIGUSR1)
        assert {answer.text for answer in taken} == {Tiny.of().answer("Hi", tokens=2)}


@pytest.mark.parametrize("stages", [1, 2, 4])
@pytest.mark.parametrize("cost", [0.1, 0.5, 1.0])
def test_a_prompt_takes_what_others_tokens_can_spare(stages, cost):
    """`cost` is the delay from each token in flight, against a stage's usual time."""
    allowance, delays = Allowance(), []
    allowance.token_returned(1, 1, is_beside_a_prompt=False)
    for _ in range(200):
        pieces, size = allowance.pieces(stages)
        delays.append(1 + cost * pieces * size / stages)
        allowance.token_returned(delays[-1], 1, is_beside_a_prompt=True)
    assert max(delays) <= 4
    assert size == 8 or np.mean(delays[100:]) > 2


def test_more_users_are_not_taken_for_a_prompts_delay():
    allowance = Allowance()
    first = allowance.pieces(1)
    allowance.token_returned(1, 1, is_beside_a_prompt=False)
    allowance.token_returned(6, 8, is_beside_a_prompt=True)
    assert allowance.pieces(1) >= first


def test_prompts_go_in_full_pieces_while_nobody_is_answered(tiny_llama, nodes):
    with layerline.connect(stages(tiny_llama, *nodes[:2])) as cluster:
        answers = [cluster.generate(letter * 600, max_tokens=1) for letter in "ab"]
        assert all(answer.text for answer in answers)
        assert cluster.stats()["frames"] < 1.5 * 2 * 620 / MAX_PIECE
