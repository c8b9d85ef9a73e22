"""Users of a language model, as a process of their own: `talker.py CONFIG`.

It prints `ready`. Each line of its input is then a job in JSON, and is answered with one.
"""

import json
import sys
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import layerline


def _times(pieces: Iterable[str]) -> list[float]:
    return [time.perf_counter() for _ in pieces]


def one_by_one(cluster: layerline.Cluster, prompts: list[Any], tokens: int) -> Any:
    def ask(prompt: Any) -> dict[str, Any]:
        answer = cluster.generate(prompt, max_tokens=tokens, temperature=0)
        return {"text": answer.text, **answer.figures()}

    return [ask(prompt) for prompt in prompts]


def together(cluster: layerline.Cluster, prompts: list[str], tokens: int) -> Any:
    """Tokens a second: while all are answered, and over the whole job, prompts included."""
    started = time.perf_counter()
    answers = [cluster.generate(prompt, max_tokens=tokens, temperature=0) for prompt in prompts]
    with ThreadPoolExecutor(len(answers)) as users:
        times = list(users.map(_times, answers))
    start, end = max(each[0] for each in times), min(each[-1] for each in times)
    count = sum(start < at <= end for each in times for at in each)
    return {
        "answering": count / (end - start) if end > start else 0,
        "whole": sum(map(len, times)) / (max(each[-1] for each in times) - started),
    }


def beside_a_prompt(cluster: layerline.Cluster, prompts: list[str], tokens: int) -> Any:
    """The gaps between the first prompt's tokens: alone, and while the second is read."""
    answer = cluster.generate(prompts[0], temperature=0)
    alone = _times(next(answer) for _ in range(tokens))
    with ThreadPoolExecutor(1) as user:
        later = user.submit(_times, answer)
        list(cluster.generate(prompts[1], max_tokens=1))
        has_outlasted = answer.finish_reason is None
        answer.close()
    gaps = ([b - a for a, b in pairwise(times)] for times in (alone, alone[-1:] + later.result()))
    return {**dict(zip(("alone", "beside"), gaps, strict=True)), "has_outlasted": has_outlasted}


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (one_by_one, together, beside_a_prompt)}
    with layerline.connect(sys.argv[1]) as connected:
        print("ready", flush=True)
        for line in sys.stdin:
            name, *arguments = json.loads(line)
            done = connected.stats() if name == "stats" else jobs[name](connected, *arguments)
            print(json.dumps(done), flush=True)
