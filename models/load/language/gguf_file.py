"""A GGUF file, which holds a model's settings, tokenizer and weights."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGUFEndian, GGUFReader
from pydantic import BaseModel, Field

from ....core.values import Sampling
from ....errors import ModelError
from ...language import ATTENTION, EMBEDDING, HEAD, MLP, Architecture, ChatFormat
from ..repository import parsed, unsupported
from .checkpoint import Checkpoint, Weight
from .gguf_tokenizer import Vocabulary, build_tokenizer
from .settings import read_architecture, require_family

_MODULES = {
    "token_embd": EMBEDDING,
    "output_norm": "norm",
    "output": HEAD,
    "attn_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    **dict(zip(("attn_q", "attn_k", "attn_v", "attn_output"), ATTENTION, strict=True)),
    **dict(zip(("ffn_gate", "ffn_up", "ffn_down"), MLP, strict=True)),
}

_SETTINGS = {
    "block_count": "num_hidden_layers",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "context_length": "max_position_embeddings",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.sliding_window": "sliding_window",
    "rope.freq_base": "rope_theta",
    "rope.scaling.type": "rope_type",
    "rope.scaling.factor": "factor",
    "rope.scale_linear": "factor",
}

_ROPE_DIVISORS = "rope_freqs.weight"

# The format has room for only some of a model's end tokens, so the usual ones go by name.
_END_TOKENS = {"<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"}


class _Sampling(BaseModel):
    temp: float = Field(0.0, ge=0)
    top_p: float = Field(1.0, gt=0, le=1)
    top_k: int = 0
    penalty_repeat: float = Field(1.0, gt=0)


def read_gguf(path: Path) -> Checkpoint:
    values, weights = read_header(path)
    if values.get("split.count", 1) > 1:
        raise ModelError(
            f"{path} is one of {values['split.count']} pieces of a model. Join them with "
            "`llama-gguf-split --merge`, and name that file."
        )
    architecture = _architecture(values, weights, path)
    vocabulary = read_vocabulary(values, path)
    weights.pop(_ROPE_DIVISORS, None)
    tokenizer = build_tokenizer(vocabulary, path)
    return Checkpoint(path, architecture, weights, tokenizer, _chat(values, vocabulary, path))


def read_header(path: Path) -> tuple[dict[str, Any], dict[str, Weight]]:
    try:
        reader = GGUFReader(path)
        values = {name: field.contents() for name, field in reader.fields.items()}
    except (ValueError, IndexError, KeyError, OverflowError):
        raise ModelError(
            f"{path} is a GGUF file that is cut off, damaged, or has tensors of an unknown type. "
            "Download it again, or use the model's Q4_0, Q4_K_M or Q8_0 file."
        ) from None
    if reader.endianess is GGUFEndian.BIG:
        raise unsupported(path, "big-endian numbers", "Use the model's ordinary file.")
    weights = {
        _renamed(each.name): Weight(
            path, each.data_offset, tuple(each.shape[::-1].tolist()), each.tensor_type
        )
        for each in reader.tensors
    }
    return values, weights


def read_vocabulary(values: Mapping[str, Any], path: Path) -> Vocabulary:
    return parsed(Vocabulary, _section(values, "tokenizer.ggml"), path)


def _renamed(name: str) -> str:
    name = re.sub(r"^blk\.", "layers.", name)
    return ".".join(_MODULES.get(word, word) for word in name.split("."))


def _section(values: Mapping[str, Any], name: str) -> dict[str, Any]:
    prefix = f"{name}."
    return {key.removeprefix(prefix): values[key] for key in values if key.startswith(prefix)}


def _architecture(
    values: Mapping[str, Any], weights: Mapping[str, Weight], path: Path
) -> Architecture:
    family = require_family(values.get("general.architecture"), path)
    own = _section(values, family)
    if own.get("expert_count"):
        raise unsupported(path, "a mixture of experts")
    if own.get("pooling_type") or not own.get("attention.causal", True):
        raise unsupported(path, "the head of an embedding model")
    if (table := weights.get(f"{EMBEDDING}.weight")) is None:
        raise ModelError(f"{path} has no token embeddings. Name the model's own GGUF file.")
    settings = {"model_type": family, "vocab_size": table.rows, "rope_type": "linear"}
    settings |= {ours: own[theirs] for theirs, ours in _SETTINGS.items() if own.get(theirs)}
    settings["use_sliding_window"] = "sliding_window" in settings
    architecture = read_architecture(settings, path)
    if (rotated := own.get("rope.dimension_count")) not in (None, architecture.head_size):
        raise unsupported(path, f"a rotary embedding on only {rotated} values of each head")
    frequencies = np.array(architecture.frequencies)
    if divisors := weights.get(_ROPE_DIVISORS):
        if divisors.shape != frequencies.shape:
            raise unsupported(path, f"'{_ROPE_DIVISORS}' of the shape {list(divisors.shape)}")
        frequencies /= divisors.floats(range(1))[0]
    return replace(
        architecture,
        frequencies=tuple(frequencies.tolist()),
        is_interleaved=family == "llama",  # Its converter reorders the rows of q and k.
        biases=tuple(name for name in (*ATTENTION, *MLP) if f"layers.0.{name}.bias" in weights),
        is_tied=f"{HEAD}.weight" not in weights,
    )


def _chat(values: Mapping[str, Any], vocabulary: Vocabulary, path: Path) -> ChatFormat:
    tokens = dict(enumerate(vocabulary.tokens))
    named = {"bos_token": vocabulary.bos_token_id, "eos_token": vocabulary.eos_token_id}
    stated = (vocabulary.eos_token_id, vocabulary.eot_token_id, vocabulary.eom_token_id)
    given = parsed(_Sampling, _section(values, "general.sampling"), path)
    return ChatFormat(
        template=str(values.get("tokenizer.chat_template", "")),
        variables={name: tokens[number] for name, number in named.items() if number in tokens},
        end_tokens=tuple(n for n, text in tokens.items() if n in stated or text in _END_TOKENS),
        sampling=Sampling(given.temp, given.top_p, max(given.top_k, 0), given.penalty_repeat),
    )
