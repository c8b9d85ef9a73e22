"""SmolLM2: its memory on small nodes, its speed on one core, and what four boards give.

Run it with `make bench BENCH=language`, as root, on a machine that is doing nothing else. It takes
about 40 minutes. `PARTS="memory core boards waits"` names the parts to run.
"""

import json
import os
import resource
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import yaml

import layerline
from boards import tokens as on_boards
from boards.talking import language_bed
from reporting import Row, report
from rivals import llama_cpp
from support.language import stages
from support.processes import Processes

ROUNDS = 3
CONTEXT = 512
MEMORY = 700e6
TOKENS = 64
STORY = "Write a very long story about a lighthouse keeper, in many chapters."
PATIENCE_S = 1200


def settings() -> dict[str, object]:
    return {"model": str(llama_cpp.smollm2("1.7B")), "precision": "int4", "context": CONTEXT}


def run(processes: Processes, *arguments: str) -> str:
    return processes.start("layerline", *arguments).finish(timeout=PATIENCE_S).stderr


def chat(processes: Processes, prompt: str, tokens: int) -> tuple[dict, str]:
    said = run(processes, "chat", prompt, f"--max-tokens={tokens}", "--stats=stats.json")
    return json.loads((processes.folder / "stats.json").read_text()), said


def prompt_of(tokens: int) -> str:
    """With the template's own, about so many."""
    return "The sea was calm that night. " * ((tokens - 45) // 7) + STORY


def on_small_nodes(processes: Processes) -> list[Row]:
    """Each node has a cache of its own, and one answer fills the context."""
    caches = [processes.folder / f"node{number}" for number in range(4)]
    nodes = [processes.node(LAYERLINE_CACHE=str(cache)) for cache in caches]
    hosts = {"default": {"memory": f"{MEMORY / 1e6:.0f}MB"}}
    processes.config(settings() | {"nodes": [node.address for node in nodes], "hosts": hosts})

    def files() -> dict[Path, int]:
        found = (path for cache in caches for path in cache.rglob("*") if path.is_file())
        return {path: path.stat().st_ino for path in found}

    chat(processes, prompt_of(CONTEXT - 32), CONTEXT)
    # The nodes still run, so this is the initializer's.
    initializer = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    before = files()
    stats, _ = chat(processes, STORY, 8)
    sent = sum(path.stat().st_size for path, _ in files().items() - before.items())
    peak = max(node["peak_rss_mb"] for node in stats["nodes"])
    return [
        Row("Nodes that the plan uses", str(len(stats["nodes"]))),
        Row("their highest peak RSS", f"{peak:.0f} MB", "700 MB", peak <= MEMORY / 1e6),
        Row(
            "the initializer's, converting",
            f"{initializer / 1e6:.0f} MB",
            "1,500 MB",
            initializer < 1.5e9,
        ),
        Row("sent at a second start", f"{sent} B", "0", sent == 0),
    ]


def against_llama_cpp() -> list[Row]:
    rival = llama_cpp.gguf_of("1.7B", "Q4_0")
    rates: dict[str, list[float]] = {name: [] for name in ("1", "4", "on", "off")}
    with ExitStack() as stack:
        clusters = {
            name: stack.enter_context(
                layerline.launch(stages("", *[1] * int(name), layers=24) | settings())
            )
            for name in ("1", "4")
        }
        for _ in range(ROUNDS):
            for name, cluster in clusters.items():
                answer = cluster.generate(STORY, max_tokens=TOKENS)
                list(answer)
                rates[name].append(answer.figures()["tokens_per_second"])
            for flash in ("on", "off"):
                rates[flash].append(llama_cpp.tokens_per_second(rival, TOKENS, flash))
    one, four = median(rates["1"]), median(rates["4"])
    theirs = max(median(rates["on"]), median(rates["off"]))
    return [
        Row("llama.cpp, Q4_0, on one core", f"{theirs:.2f} tokens/s"),
        Row("One stage", f"{one:.2f} tokens/s"),
        Row("against llama.cpp", f"{one / theirs:.2f}", "0.75", one >= 0.75 * theirs),
        Row("Four stages against one", f"{four / one:.2f}", "0.9", four >= 0.9 * one),
    ]


def forecasts(processes: Processes) -> list[Row]:
    processes.config(settings() | {"nodes": [processes.node().address]})
    run(processes, "plan", "--output=cluster.yaml", "--overwrite")
    forecast = yaml.safe_load((processes.folder / "cluster.yaml").read_text())["forecast"]
    stats, _ = chat(processes, prompt_of(CONTEXT // 2), CONTEXT)
    return [
        Row(
            f"Forecast of {name}, against {stats[name]:g} ({stats['tokens']} tokens)",
            f"{figure / stats[name]:.2f}",
            "within 20%",
            abs(figure / stats[name] - 1) <= 0.2,
        )
        for name, figure in forecast.items()
    ]


def memory(folder: Path) -> list[Row]:
    with Processes(folder) as processes:
        return on_small_nodes(processes)


def core(folder: Path) -> list[Row]:
    llama_cpp.gguf_of("1.7B", "Q4_0")
    cores = os.sched_getaffinity(0)
    # All that is started from here on shares one core with this process.
    os.sched_setaffinity(0, {max(cores)})
    with Processes(folder) as processes:
        rows = against_llama_cpp() + forecasts(processes)
    os.sched_setaffinity(0, cores)
    return rows


def boards(folder: Path) -> list[Row]:
    with language_bed(folder) as bed:
        return on_boards.against_others(bed)


def waits(folder: Path) -> list[Row]:
    with language_bed(folder) as bed:
        return [row for count in (4, 1) for row in on_boards.waits(bed, folder, count)]


def main() -> int:
    parts = {part.__name__: part for part in (memory, core, boards, waits)}
    with tempfile.TemporaryDirectory() as name:
        os.environ["LAYERLINE_CACHE"] = name
        chosen = os.environ.get("PARTS", "").split() or parts
        return report([row for part in chosen for row in parts[part](Path(name))])


if __name__ == "__main__":
    sys.exit(main())
