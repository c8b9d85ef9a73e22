"""What each precision of a language model loses, against llama.cpp.

    TEXT=book.txt make bench BENCH=perplexity

SIZE names another SmolLM2, and CHUNKS how many stretches of 512 tokens to take. As in llama.cpp,
only the second half of each is scored.
"""

import math
import os
import sys
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from layerline.cluster.load import load_config
from layerline.models.load.importer import import_model
from layerline.verify.language import logits, loss
from reporting import Row, report
from rivals import llama_cpp

CONTEXT = 512
SIZE = os.environ.get("SIZE", "360M")
CHUNKS = int(os.environ.get("CHUNKS", 16))


def perplexity(path: Path, precision: str | None, text: Path) -> float:
    settings = {"model": str(path), "precision": precision, "context": CONTEXT}
    config = load_config(settings | {"roles": {"whole": {"nodes": 1}}})
    model = import_model(config)
    tokenizer = Tokenizer.from_file(str(model.store.path(model.language.tokenizer)))
    ids = tokenizer.encode(text.read_text("utf-8")).ids
    chunks = np.reshape(ids[: CHUNKS * CONTEXT], (CHUNKS, CONTEXT)).tolist()
    half = CONTEXT // 2
    halves = logits(model, config, chunks, piece=half)
    total = sum(
        loss(second[:-1], chunk[half + 1 :])
        for chunk, _, second in zip(chunks, halves, halves, strict=True)
    )
    return math.exp(total / CHUNKS / (half - 1))


def main() -> int:
    if "TEXT" not in os.environ:
        sys.exit("Name a text file with TEXT=.")
    text, folder = Path(os.environ["TEXT"]), llama_cpp.smollm2(SIZE)
    files = {kind: llama_cpp.gguf_of(SIZE, kind) for kind in ("F32", "Q4_0", "Q8_0", "Q4_K_M")}
    theirs = {k: llama_cpp.perplexity(file, text, CONTEXT, CHUNKS) for k, file in files.items()}
    ours = {name: perplexity(folder, name, text) for name in ("float32", "int8", "int4")}
    ours |= {kind: perplexity(files[kind], None, text) for kind in ("Q8_0", "Q4_K_M")}
    int8, int4 = (ours[name] / ours["float32"] for name in ("int8", "int4"))
    q4_0 = theirs["Q4_0"] / theirs["F32"]
    same_file = {kind: ours[kind] / theirs[kind] for kind in ("Q8_0", "Q4_K_M")}
    return report(
        [
            *(
                Row(f"SmolLM2-{SIZE}, llama.cpp, {k}", f"{value:.3f}")
                for k, value in theirs.items()
            ),
            *(Row(f"SmolLM2-{SIZE}, Layerline, {k}", f"{value:.3f}") for k, value in ours.items()),
            Row("int8 against float32", f"{int8:.4f}", "within 1%", abs(int8 - 1) <= 0.01),
            Row("Q4_0 against F32, in llama.cpp", f"{q4_0:.4f}"),
            Row(
                "int4 against float32", f"{int4:.4f}", "at most 3% above that", int4 <= 1.03 * q4_0
            ),
            *(
                Row(
                    f"{kind} against llama.cpp", f"{ratio:.4f}", "within 3%", abs(ratio - 1) <= 0.03
                )
                for kind, ratio in same_file.items()
            ),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
