"""Against `transformers`, and against llama.cpp's tokenizers."""

import json
import os
import subprocess
import sys
from itertools import chain
from pathlib import Path

import numpy as np
import pytest

import layerline
from layerline.models.load.language.folder import download_folder
from layerline.models.load.language.gguf_file import read_header, read_vocabulary
from layerline.models.load.language.gguf_tokenizer import build_tokenizer
from layerline.models.load.repository import Repository
from support import CHECKOUT, LLAMA_CPP
from support.language import TOKENS, VARIANTS, InProcess, Tiny, conversation, holding_node, stages

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2400)]

PYTHON = Path(sys.prefix) / "transformers/bin/python"
LAYERS = {"135M": 30, "360M": 32}
CONVERSATIONS = [
    conversation("Why is the sky blue?"),
    conversation("Write a Python function that reverses a linked list."),
    conversation("Tell me a story about a lighthouse keeper."),
    conversation("List the planets, with one fact about each."),
    conversation("What is 17 times 23? Show your steps."),
    conversation("Explain how a heat pump works to a ten-year-old."),
    conversation("Draft a polite email asking my landlord to mend a tap."),
    conversation("  Tabs\tand\n\nblank lines, <b>tags</b> and {{ braces }}: what are they for? "),
    conversation("Расскажи подробно, как варить борщ."),
    conversation("请介绍一下长城的历史。"),
    conversation("東京でおすすめの観光地を教えてください。"),
    conversation("ما هي فوائد القراءة؟"),
    conversation("Πες μου μερικά πράγματα."),
    conversation("भारत के बारे में बताइए।"),
    conversation("Describe these emoji one by one: 🦙🚀👩‍💻🇳🇴"),
    conversation("My name is Zoë.", "Hello, Zoë!", "Write a poem that uses my name."),
    conversation("Name a fruit.", "Mango.", "Another.", "Pear.", "Compare the two in detail."),
    conversation("Translate 'cat' to Russian.", "Кошка.", "Now tell me about that animal."),
    [{"role": "system", "content": "You are a pirate."}, *conversation("How do I bake bread?")],
    [
        {"role": "system", "content": "Answer at length."},
        *conversation("你好", "你好。", "What did we just say, and in which language?"),
    ],
]


def with_transformers(task, folders, request):
    if not PYTHON.exists():
        pytest.skip("`make test-all` installs transformers")
    command = [PYTHON, "-I", CHECKOUT / "tests/support/with_transformers.py", task, *folders]
    quiet = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    return json.loads(
        subprocess.check_output(command, input=json.dumps(request).encode(), env=quiet)
    )


def test_tiny_models_of_each_architecture_give_its_logits(tmp_path):
    tokens = np.random.default_rng(0).integers(len(TOKENS), size=100).tolist()
    folders = [Tiny.of(name).write(tmp_path / name) for name in VARIANTS]
    for folder, theirs in zip(folders, with_transformers("logits", folders, tokens), strict=True):
        ours = InProcess(stages(folder, 1, 1)).logits(tokens)
        np.testing.assert_allclose(ours, theirs, atol=1e-3, err_msg=folder.name)


@pytest.mark.parametrize("size", LAYERS)
def test_smollm2_gives_its_tokens_over_any_number_of_stages(size):
    folder = download_folder(Repository.of(f"hf:HuggingFaceTB/SmolLM2-{size}-Instruct"))
    request = {"conversations": CONVERSATIONS, "tokens": 64}
    [expected] = with_transformers("answers", [folder], request)
    for count in (1, 2, 4):
        config = stages(folder, *[1] * count, layers=LAYERS[size], context=256)
        with layerline.launch(config) as cluster:
            answers = [cluster.generate(each, max_tokens=64) for each in CONVERSATIONS]
            texts = [answer.text for answer in answers]
        ties = 0
        for answer, text, theirs in zip(answers, texts, expected, strict=True):
            ours = answer._sequence
            assert ours.tokens[: ours.prompt_length] == theirs["prompt"]
            made = ours.tokens[ours.prompt_length :]
            if made == theirs["answer"]:
                assert text == theirs["text"].rstrip("\ufffd")
                continue
            pairs = enumerate(zip(made, theirs["answer"], strict=False))
            step = next(step for step, (one, other) in pairs if one != other)
            assert made[step] in theirs["ties"][step]
            ties += 1
        tokens = sum(len(each["answer"]) for each in expected)
        print(f"{size} in {count} stages: {ties} near ties in {tokens} tokens")


@pytest.mark.parametrize("settings", [{}, {"temperature": 0.8, "top_p": 0.95, "seed": 1}], ids=str)
def test_smollm2s_text_is_the_same_among_others_and_with_drafts(settings, processes):
    """No near tie falls in these texts on the processors that they have been tried on."""

    def texts(draft, is_together, is_disturbed):
        victim = holding_node(processes, 60 if is_disturbed else -1)
        config = stages(folder, *nodes[:2], victim.address, nodes[2], layers=30, context=256)
        with layerline.connect(config | {"nodes": nodes[3:], "draft": draft}) as cluster:
            asked = (
                cluster.generate(each, max_tokens=48, **settings) for each in CONVERSATIONS[:8]
            )
            answers = list(asked) if is_together else [next(asked)]
            if is_disturbed:
                victim.log.wait_for("Held")
                victim.process.kill()
            made = [answer.text for answer in chain(answers, asked)]
            assert bool(cluster.stats()["replayed"]) == is_disturbed
            assert is_together or bool(cluster._pipeline.answers.guesses.accepted) == bool(draft)
        victim.process.kill()
        return made

    folder = download_folder(Repository.of("hf:HuggingFaceTB/SmolLM2-135M-Instruct"))
    nodes = [node.address for node in processes.nodes(4)]
    alone = texts(None, is_together=False, is_disturbed=False)
    for draft, is_together in ((None, True), (str(folder), False), ("lookup", False)):
        for is_disturbed in (False, True):
            assert texts(draft, is_together, is_disturbed) == alone


@pytest.mark.parametrize("kind", ["llama-bpe", "qwen2", "llama-spm", "gpt-2"])
def test_gguf_tokenizers_give_llama_cpps_ids(kind):
    path = LLAMA_CPP / f"models/ggml-vocab-{kind}.gguf"
    if not path.exists():
        pytest.skip("`make test-all` fetches llama.cpp's source")
    tokenizer = build_tokenizer(read_vocabulary(read_header(path)[0], path), path)
    texts = Path(f"{path}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    lines = Path(f"{path}.out").read_text().splitlines()
    assert len(texts) > 40
    for text, line in zip(texts, lines, strict=True):
        ids = tokenizer.encode(text, add_special_tokens=False).ids
        assert ids == list(map(int, line.split())), text
        assert tokenizer.decode(ids) == text
