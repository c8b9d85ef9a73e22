"""What four boards give a language model's users, against one board and against llama.cpp's RPC."""

import json
import shutil
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import harmonic_mean, mean, median
from typing import Any

import ml_dtypes  # noqa: F401  It lets safetensors read bfloat16.
from safetensors.numpy import load_file, save_file

from reporting import Row
from rivals import llama_cpp

from .prompts import CODE, EDIT, PROSE, long_prompt
from .talking import LanguageBed, Talker

ROUNDS = 3
TOKENS = 48
TOKENS_TOGETHER = 64
SENTENCES = 33
"""They make a prompt of 256 tokens."""

_SMALL = {"hosts": {"default": {"memory": "1GB"}}}
_RIVAL_SETTINGS = ("-fa on -ub 512", "-fa on -ub 32", "-fa off -ub 128")
"""One for each round. Its best figure counts."""
_BARS = {
    "One user": (0.9, 1.3),
    "One user, with a draft": (1.6, 2.3),
    "Eight users": (4.5, 2.3),
    "A prompt of 256 tokens": (2.8, 4),
}


def _settings(size: str, **more: Any) -> dict[str, Any]:
    return {"model": str(llama_cpp.smollm2(size)), "context": 512, **more}


def _answers(talker: Talker, prompts: Iterable[object], tokens: int = TOKENS) -> Any:
    return talker.run("one_by_one", list(prompts), tokens)


def _rate(answers: list[dict[str, Any]]) -> float:
    return harmonic_mean(answer["tokens_per_second"] for answer in answers)


def _reading_rate(talker: Talker, number: int) -> float:
    [answer] = _answers(talker, [long_prompt(number, SENTENCES)], 1)
    return float(answer["prompt_tokens"] / answer["first_token_ms"] * 1000)


def _rival_rates(bed: LanguageBed, settings: str, boards: int) -> list[float]:
    """One user, eight users, and a prompt. Its answers are short, with little to attend to."""

    def table(*job: object) -> list[list[str]]:
        options = ("-m", llama_cpp.gguf_of("1.7B", "Q4_0"), "-c", 4096, *settings.split(), *job)
        lines = bed.rival("llama-batched-bench", *options, boards=boards, ready="N_KV").splitlines()
        return [line.split("|") for line in lines if line.startswith("|")][2:]

    answers = table("-npp", 4, "-ntg", 16, "-npl", "1,8")
    [prompt] = table("-npp", 256, "-ntg", 1, "-npl", 1)
    return [*(float(row[8]) for row in answers), float(prompt[6])]


def _rival_with_draft(bed: LanguageBed, guesses: int, prompts: Iterable[str]) -> float:
    models = ("-m", llama_cpp.gguf_of("1.7B", "Q4_0"), "-md", llama_cpp.gguf_of("135M", "Q8_0"))
    draft = ("--spec-type", "draft-simple", "--spec-draft-n-max", guesses, "-devd", "none")
    options = (*models, *draft, "-c", 512, "-fa", "on", "--temp", 0, "-n", TOKENS, "-p")
    outputs = (
        bed.rival("llama-speculative-simple", *options, llama_cpp.as_chat(p), ready="assistant")
        for p in prompts
    )
    return harmonic_mean(map(llama_cpp.decoding_rate, outputs))


def against_others(bed: LanguageBed) -> list[Row]:
    large, draft = _settings("1.7B", precision="int4"), str(llama_cpp.smollm2("135M"))
    ours: dict[str, list[float]] = defaultdict(list)
    guessed, theirs = [], []
    with (
        bed.cluster(large, boards=1) as one,
        bed.cluster(large | _SMALL) as four,
        bed.cluster(large | _SMALL | {"draft": draft}) as drafted,
    ):
        for number in range(ROUNDS):
            for name, talker in (("one", one), ("four", four)):
                ours[name].append(_rate(_answers(talker, [PROSE[number]])))
                ours[f"{name} reading"].append(_reading_rate(talker, number))
            guessed += _answers(drafted, PROSE[number::ROUNDS])
            for name, rate in four.run("together", PROSE, TOKENS_TOGETHER).items():
                ours[name].append(rate)
            theirs.append(_rival_rates(bed, _RIVAL_SETTINGS[number], boards=4))
            print(json.dumps(ours), _rate(guessed), theirs, flush=True)
        code = _answers(drafted, CODE)
        nodes = [node for each in (four, drafted) for node in each.run("stats")["nodes"]]
    with bed.cluster(large | _SMALL | {"draft": "lookup"}) as looking:
        lookups = {"prose": _answers(looking, PROSE[:2]), "an edit": _answers(looking, [EDIT])}
    alone, eight, reading = map(max, zip(*theirs, strict=True))
    speculating = max(_rival_with_draft(bed, guesses, PROSE[:2]) for guesses in (1, 3))
    whole = _rival_rates(bed, _RIVAL_SETTINGS[0], boards=1)

    rates = {name: median(values) for name, values in ours.items()}
    cases = (
        (rates["four"], rates["one"], alone),
        (_rate(guessed), rates["one"], max(alone, speculating)),
        (rates["answering"], rates["one"], eight),
        (rates["four reading"], rates["one reading"], reading),
    )
    rows = []
    for (case, bars), (rate, *others) in zip(_BARS.items(), cases, strict=True):
        rows.append(Row(case, f"{rate:.2f} tokens/s"))
        for name, bar, other in zip(("one board", "llama.cpp's RPC"), bars, others, strict=True):
            ratio = rate / other
            rows.append(Row(f"against {name}, {other:.2f}", f"{ratio:.2f}", str(bar), ratio >= bar))
    drafts = {"The draft, on prose": guessed, "The draft, on code": code}
    for name, answers in (drafts | {f"Lookup, on {job}": a for job, a in lookups.items()}).items():
        share = mean(answer["draft_accepted"] or 0 for answer in answers)
        rows.append(Row(f"{name}: {share:.0%} accepted", f"{_rate(answers):.2f} tokens/s"))
    peak = max(node["peak_rss_mb"] for node in nodes)
    return [
        *rows,
        Row("Eight users, their prompts included", f"{rates['whole']:.2f} tokens/s"),
        Row("llama.cpp's RPC with the same draft", f"{speculating:.2f} tokens/s"),
        Row("llama.cpp on one board: 1 user, 8, a prompt", ", ".join(map(str, whole))),
        Row("The highest peak RSS of the four boards", f"{peak:.0f} MB", "1 GB", peak <= 1000),
    ]


def _contrary(model: Path, folder: Path) -> Path:
    """The model with its logits negated, so that it guesses the least likely token."""
    shutil.copytree(model, folder, dirs_exist_ok=True)
    weights = load_file(model / "model.safetensors")
    weights["model.norm.weight"] = -weights["model.norm.weight"]
    (folder / "model.safetensors").unlink()
    save_file(weights, folder / "model.safetensors")
    return folder


def waits(bed: LanguageBed, folder: Path, boards: int) -> list[Row]:
    """With SmolLM2-135M, for which a draft as large as itself is the worst case."""
    small = _settings("135M", context=2048) | _SMALL
    wrong = small | {"draft": str(_contrary(llama_cpp.smollm2("135M"), folder / "contrary"))}
    costs, turns = [], []
    with bed.cluster(small, boards) as plain, bed.cluster(wrong, boards) as misled:
        used = len(plain.run("stats")["nodes"])
        for number, prompt in enumerate(PROSE[:5]):
            without, with_draft = (_answers(each, [prompt], 96) for each in (plain, misled))
            assert not with_draft[0]["draft_accepted"]
            costs.append(_rate(with_draft) / _rate(without))
            first, other = (long_prompt(2 * number + n, SENTENCES) for n in (0, 1))
            [answer] = _answers(plain, [first], 16)
            more = [{"role": "assistant", "content": answer["text"]}]
            more.append({"role": "user", "content": "And what happened then?"})
            warm, cold = _answers(plain, [first + more, other + more], 1)
            turns.append(warm["first_token_ms"] / cold["first_token_ms"])
        gaps = plain.run("beside_a_prompt", [long_prompt(10, 1), long_prompt(11, 140)], 32)
    assert gaps["has_outlasted"]
    cost, turn, gap = median(costs), max(turns), max(gaps["beside"]) / median(gaps["alone"])
    return [
        Row(f"SmolLM2-135M on {used}: with a wrong draft", f"{cost:.2f}", "0.9", cost >= 0.9),
        Row("the longest gap beside a prompt of 1,000", f"{gap:.2f}", "4", gap <= 4),
        Row("a second turn's first token, against cold", f"{turn:.2f}", "0.33", turn < 1 / 3),
    ]
