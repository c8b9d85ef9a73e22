"""`cluster.generate` on real nodes."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import layerline
from layerline import ClusterError, ConfigError
from layerline.core.values import MAX_SLOTS
from support.checked import eventually
from support.language import TOKENS, Tiny, conversation, prompt_ids, stages

TINY = Tiny.of()
LONG = "the quick brown fox jumps over the lazy dog. " * 3


@pytest.fixture(scope="module")
def cluster(tiny_llama, nodes):
    with layerline.connect(stages(tiny_llama, *nodes[:2], context=512)) as cluster:
        yield cluster


@pytest.mark.parametrize("count", [1, 2, 4])
def test_any_number_of_stages_gives_the_reference_text(count, tiny_llama, nodes):
    with layerline.connect(stages(tiny_llama, *nodes[:count])) as cluster:
        for turns in (["Hi"], [LONG, "Yes.", "And then?"]):
            assert cluster.generate(conversation(*turns), max_tokens=12).text == TINY.answer(*turns)


def test_text_streams_and_is_whole_afterwards(cluster):
    answer = cluster.generate("Hi", max_tokens=12)
    pieces = list(answer)
    assert len(pieces) == 12
    assert (answer.text, answer.finish_reason) == ("".join(pieces), "length")


def test_a_stop_string_is_left_out(cluster):
    whole = TINY.answer("Hi")
    answer = cluster.generate("Hi", max_tokens=12, stop=whole[5:8])
    assert (answer.text, answer.finish_reason) == (whole.partition(whole[5:8])[0], "stop")


def test_the_models_own_end_tokens_and_sampling_apply(tmp_path, nodes):
    whole = TINY.answer("Hi")
    end = next(each for each in whole[3:] if each in TOKENS)
    settings = {"eos_token_id": [TOKENS.index(end)], "do_sample": True, "temperature": 5}
    with layerline.connect(stages(TINY.write(tmp_path, generation=settings), nodes[0])) as cluster:
        assert cluster.generate("Hi", temperature=0).text == whole.partition(end)[0]
        assert len({cluster.generate("Hi", max_tokens=4, seed=n).text for n in range(5)}) > 1


def test_a_seed_gives_the_same_text_alone_and_among_others(cluster):
    def answer(seed):
        return cluster.generate(f"{LONG}{seed % 3}", max_tokens=20, temperature=1, seed=seed).text

    alone = list(map(answer, range(2 * MAX_SLOTS)))
    with ThreadPoolExecutor(len(alone)) as pool:
        assert list(pool.map(answer, range(len(alone)))) == alone
    assert len(set(alone)) == len(alone)


def test_a_next_turn_runs_only_its_new_tokens_until_it_is_evicted(cluster):
    def second_turn():
        before = cluster.stats()["nodes"][0]["bytes_out"]
        text = cluster.generate(conversation(f"1{LONG}", first, "Go on"), max_tokens=1).text
        return text, cluster.stats()["nodes"][0]["bytes_out"] - before

    first = cluster.generate(f"1{LONG}", max_tokens=4).text
    text, sent = second_turn()
    for other in "abcdefghijklmnop"[: 2 * MAX_SLOTS]:
        assert cluster.generate(other * 30, max_tokens=1).text
    text_again, sent_again = second_turn()
    assert text == text_again == TINY.answer(f"1{LONG}", first, "Go on", tokens=1)
    assert sent < sent_again / 3


def test_a_prompt_sent_again_is_not_read_again_however_long_its_answer_was(tiny_llama, nodes):
    with layerline.connect(stages(tiny_llama, nodes[0])) as cluster:
        first = cluster.generate("a" * 20, max_tokens=100).text
        before = cluster.stats()["frames"]
        assert first.startswith(cluster.generate("a" * 20, max_tokens=1).text)
        assert cluster.stats()["frames"] == before + 1


def test_an_answer_may_fill_the_context_and_a_prompt_may_not(cluster):
    size = len(prompt_ids("a" * 480))
    assert len(list(cluster.generate("a" * 480))) == 512 - size
    with pytest.raises(ConfigError, match=f"has {size + 20} tokens, but the context of 512"):
        cluster.generate("a" * 500)


@pytest.mark.parametrize(
    "options", [{"max_tokens": 0}, {"temperature": -1}, {"top_p": 2}, {"stop": ""}, {"seed": "x"}]
)
def test_bad_options_are_named(cluster, options):
    with pytest.raises(ConfigError, match=f"^{next(iter(options))} should"):
        cluster.generate("Hi", **options)


def test_each_kind_of_model_names_the_right_call(cluster, small_model, nodes):
    with pytest.raises(ConfigError, match=r"cluster\.generate"):
        cluster.infer(np.zeros(3))
    with (
        layerline.connect(stages(small_model, nodes[0])) as other,
        pytest.raises(ConfigError, match=r"cluster\.infer"),
    ):
        other.generate("Hi")


def test_closing_a_cluster_ends_its_answers(tiny_llama, nodes):
    with layerline.connect(stages(tiny_llama, nodes[0], context=4096)) as cluster:
        answer = cluster.generate("Hi")
    with pytest.raises(ClusterError):
        _ = answer.text


@pytest.mark.slow
def test_after_a_thousand_chats_every_slot_is_free_and_memory_is_flat(tiny_llama, processes):
    def chat(number):
        answer = cluster.generate(f"{number} {LONG[: number % 20]}", max_tokens=3)
        return answer.close() if number % 3 == 0 else answer.text

    def memory():
        return np.array([psutil.Process(node.process.pid).memory_info().rss for node in nodes])

    nodes = processes.nodes(2)
    config = stages(tiny_llama, *(node.address for node in nodes), context=64)
    with layerline.connect(config) as cluster, ThreadPoolExecutor(4) as pool:
        list(pool.map(chat, range(200)))
        warm = memory()
        list(pool.map(chat, range(200, 1000)))
        slots = cluster._pipeline._frames.traffic._slots._slots
        eventually(lambda: not any(slot.is_in_use for slot in slots))
        assert len(slots) == MAX_SLOTS
        assert (memory() - warm).max() < 3e6
