"""llama.cpp, built for this processor by `bash .ci/install-llama-cpp --build`."""

import json
import re
import subprocess
import sys
from pathlib import Path

from layerline.models.load.language.folder import download_folder
from layerline.models.load.repository import Repository
from support import LLAMA_CPP

_PROGRAMS = LLAMA_CPP / "build/bin"
_PYTHON = Path(sys.prefix) / "transformers/bin/python"


def smollm2(size: str) -> Path:
    return download_folder(Repository.of(f"hf:HuggingFaceTB/SmolLM2-{size}-Instruct"))


def program(name: str) -> Path:
    return _PROGRAMS / name


def _run(*command: object) -> subprocess.CompletedProcess[str]:
    if not (_PROGRAMS.exists() and _PYTHON.exists()):
        sys.exit("First: make .venv/transformers/.installed; bash .ci/install-llama-cpp --build")
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)


def gguf_of(size: str, kind: str) -> Path:
    """SmolLM2, as llama.cpp's own converter and quantiser make it. It is kept beside them."""
    path = LLAMA_CPP / f"SmolLM2-{size}-{kind}.gguf"
    unfinished = path.with_suffix(".part")
    if not path.exists():
        if kind == "F32":
            converter = LLAMA_CPP / "convert_hf_to_gguf.py"
            _run(_PYTHON, converter, smollm2(size), "--outtype=f32", "--outfile", unfinished)
        else:
            _run(_PROGRAMS / "llama-quantize", gguf_of(size, "F32"), unfinished, kind)
        unfinished.rename(path)
    return path


def perplexity(model: Path, text: Path, context: int, chunks: int) -> float:
    """Of the second half of each chunk."""
    options = ("-c", context, "-b", context, "--chunks", chunks, "--no-escape")
    done = _run(_PROGRAMS / "llama-perplexity", "-m", model, "-f", text, *options)
    return float(re.findall(r"Final estimate: PPL = ([\d.]+)", done.stdout + done.stderr)[0])


def as_chat(message: str) -> str:
    """In SmolLM2's template."""
    system = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
    turns = f"<|im_start|>system\n{system}<|im_end|>\n<|im_start|>user\n{message}<|im_end|>\n"
    return f"{turns}<|im_start|>assistant\n"


def decoding_rate(output: str) -> float:
    return float(re.findall(r"decoded .* speed: +([\d.]+)", output)[0])


def tokens_per_second(model: Path, tokens: int, flash_attention: str) -> float:
    """With one thread, and no prompt to attend to."""
    options = ("-t", 1, "-p", 0, "-n", tokens, "-r", 1, "-fa", flash_attention)
    done = _run(_PROGRAMS / "llama-bench", "-m", model, *options, "-o", "json")
    return float(json.loads(done.stdout)[0]["avg_ts"])
