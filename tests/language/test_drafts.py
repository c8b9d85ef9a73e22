"""A draft changes when tokens come, and never which."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import layerline
from layerline import ConfigError
from layerline.initializer.schedule.guesses import Odds
from layerline.language.draft import Lookup
from support.language import TOKENS, Tiny, stages

TINY = Tiny.of()
PROMPT = "one two, one two, one two, one"
SETTINGS = [
    {},
    {"temperature": 0.8, "top_p": 0.9, "seed": 3},
    {"repetition_penalty": 1.3, "frequency_penalty": 0.5, "presence_penalty": 0.5},
    {"stop": TINY.answer(PROMPT)[7:9]},
]


def ask(cluster, settings):
    answer = cluster.generate(PROMPT, max_tokens=60, **settings)
    return answer.text, answer.figures()["draft_accepted"]


@pytest.fixture(scope="module")
def plain(tiny_llama, nodes):
    with layerline.connect(stages(tiny_llama, nodes[0])) as cluster:
        answers = [ask(cluster, settings) for settings in SETTINGS]
    assert {share for _, share in answers} == {None}
    return [text for text, _ in answers]


def contrary():
    weights = TINY.weights | {"model.norm.weight": -TINY.weights["model.norm.weight"]}
    return Tiny(TINY.settings, weights)


DRAFTS = {
    "itself": (Tiny.of, 0.7, 1),
    "one that is always wrong": (contrary, 0, 0),
    "one with a shorter context": (lambda: Tiny.of(max_position_embeddings=70), 0.7, 1),
    "one with a padded vocabulary": (lambda: Tiny.of(vocab_size=len(TOKENS) + 200), 0, 0.5),
    "lookup": (None, 0, 1),
}


@pytest.mark.parametrize("name", DRAFTS)
def test_the_text_is_the_same_with_any_draft(name, tmp_path, tiny_llama, nodes, plain, caplog):
    make, least, most = DRAFTS[name]
    draft = str(make().write(tmp_path)) if make else name
    with layerline.connect(stages(tiny_llama, *nodes[:4], draft=draft)) as cluster:
        answers = [ask(cluster, settings) for settings in SETTINGS]
        with ThreadPoolExecutor(8) as pool:
            together = list(pool.map(lambda settings: ask(cluster, settings)[0], SETTINGS * 2))
        assert not cluster.stats()["replayed"]
        tally = cluster._pipeline.answers.guesses
    assert [text for text, _ in answers] * 2 == together == plain * 2
    assert least <= tally.share <= most
    assert "draft has failed" not in caplog.text


@pytest.mark.parametrize(
    ("draft", "problem"),
    [
        ("other", "other has another vocabulary than"),
        ("lokup", "Did you mean 'lookup'"),
        ("resnet18", "no language model"),
    ],
)
def test_a_draft_that_cannot_help_is_refused(draft, problem, tmp_path, tiny_llama, nodes):
    if draft == "other":
        file = TINY.write(draft := tmp_path / draft) / "tokenizer.json"
        file.write_text(file.read_text().replace('"Z"', '"é"'))
    with pytest.raises(ConfigError, match=problem):
        layerline.connect(stages(tiny_llama, nodes[0], draft=str(draft)))


def test_a_picture_model_takes_no_draft(small_model):
    with pytest.raises(ConfigError, match="`draft: lookup` is only for language models"):
        layerline.launch({"model": str(small_model), "draft": "lookup", "nodes": ["127.0.0.1:1"]})


@pytest.mark.parametrize(
    ("tokens", "guesses"),
    [
        ([1, 2, 3, 4, 5, 1, 2], [3, 4]),
        ([1, 2, 3, 9, 2, 3, 8, 1, 2, 3], [9, 2]),
        ([2, 3, 9, 2, 3, 8, 1, 2, 3], [8, 1]),
        ([1, 2, 3, 2], []),
        ([7], []),
        ([0xD800, 150_000, 5, 0xD800, 150_000], [5, 0xD800]),
    ],
)
def test_lookup_goes_by_the_longest_match_and_then_the_latest(tokens, guesses):
    assert Lookup().guess(None, tokens, 2).result() == guesses


def test_poor_guesses_become_rare_and_good_ones_come_back():
    def guessed(is_right, tokens):
        count = 0
        for _ in range(tokens):
            if odds.piece_size(ahead=0, stages=4):
                count += 1
                odds.judged(is_right)
            else:
                odds.sampled_without_a_guess()
        return count

    odds = Odds()
    guessed(False, 20)
    assert 1 <= guessed(False, 200) <= 15
    assert not odds.piece_size(ahead=1, stages=4)
    assert guessed(True, 100) > 60
    assert odds.piece_size(ahead=8, stages=4) > 1
