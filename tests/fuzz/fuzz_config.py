"""Fuzz the config reader with the bytes of a file: only ConfigError may come out.

    .venv/bin/pip install --target build/atheris atheris
    PYTHONPATH=build/atheris .venv/bin/python tests/fuzz/fuzz_config.py build/config-corpus \\
        -max_total_time=600 -artifact_prefix=build/

The first argument is the corpus folder, which is made and seeded. The others are libFuzzer's.
"""

import random
import re
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import atheris

with atheris.instrument_imports(include=["layerline", "yaml"]):
    from layerline.cluster.load import load_config
    from layerline.errors import ConfigError

SMALLEST = "model: m\nroles: {a: {nodes: 1}}\n"
SEEDS = [
    SMALLEST + "weights: ~/w.h5\nlabels: l.txt\nkey: c.key\nscores: softmax\noutputs: [a, b]\n",
    SMALLEST + "input: {size: [4, 6], fit: crop, crop: 0.5, resize: nearest, order: bgr}\n",
    SMALLEST + "input:\n  layout: nhwc\n  scale: 1/255\n  mean: [1, 2, 3]\n  std: 1e-3\n",
    SMALLEST + 'nodes: [pi1, "[::1]:3"]\ninsecure: yes\nhosts: {pi1: {memory: 1.5GiB}}\n',
    SMALLEST + "hosts:\n  default: {threads: 2}\nforecast: {fps: 3}\n",
    "model: a.onnx\nroles:\n  a:\n    shards:\n    - localhost:1\n    - {nodes: 2, share: 1/4}\n",
    "model: hf:o/r/f\nroles:\n  a: &a {until: x, shards: 2}\n  b: {<<: *a, until: [y, z]}\n",
    "model: vgg16\nnode:\n  block12345: [127.0.0.1, '#']\n  fc1: '::1'\n  fc2: [localhost]\n",
    "model: m\nkey: k\nnode: {initial: [a], block1: [a, b], block2: [c, d], block3: [e], fc1: []}",
    "model: m\nkey: k\nroles: {a: {until: x, nodes: [a:1, b]}, b: {shards: [[c, d], e: 7101]}}",
]
ODD_VALUES = [
    *("", "~", "[]", "{}", "[[]]", "*a", "&a", "!!set {}", "!!merge x", "!!null [a]", "? [a]"),
    *("-0", "1e999", "1e-320", "1/0", "٣", "²", "9" * 4000, "a" * 300, "a." * 200),
    *('"\\0"', '"\\ud800"', '"\\u202e"', '"[fe80::1%é]:1"', "~nobody/x", "|\n  a", "\u2028"),
]
WORD = re.compile(r"[^\s,\[\]{}:]+")
WORDS = sorted({word for seed in SEEDS for word in WORD.findall(seed)}) + ODD_VALUES


def mutate(data: bytes, max_size: int, seed: int) -> bytes:
    """Swapping whole words keeps the YAML valid, so the readers behind the parser get their due."""
    chance = random.Random(seed)
    text = data.decode(errors="replace")
    words = list(WORD.finditer(text))
    if not words or chance.random() < 0.5:
        return atheris.Mutate(data, max_size)
    start, end = chance.choice(words).span()
    return (text[:start] + chance.choice(WORDS) + text[end:]).encode()[:max_size]


def check(file: Path, data: bytes) -> None:
    file.write_bytes(data)
    try:
        config = load_config(file)
    except ConfigError as error:
        str(error).encode()  # A message that cannot be printed would end in a traceback too.
    else:
        for address in config.addresses:
            config.settings_for(address)


if __name__ == "__main__":
    if not (corpus := Path(sys.argv[1])).exists():
        corpus.mkdir(parents=True)
        saved = [SMALLEST.encode("utf-16"), f"# é\n{SMALLEST}".encode("cp1252")]
        for number, seed in enumerate([*map(str.encode, SEEDS), *saved]):
            (corpus / f"seed{number}").write_bytes(seed)
    with TemporaryDirectory() as folder:
        atheris.Setup(sys.argv, partial(check, Path(folder, "cluster.yaml")), custom_mutator=mutate)
        atheris.Fuzz()
