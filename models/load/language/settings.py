"""From Hugging Face's config.json to an Architecture. A GGUF file's settings come this way too."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import BaseModel, PositiveFloat, PositiveInt

from ...language import ATTENTION, ATTENTION_INPUTS, MLP, Architecture
from ..repository import parsed, unsupported

FAMILIES = {"llama": "Llama", "mistral": "Mistral", "qwen2": "Qwen2", "qwen3": "Qwen3"}

# What `transformers` takes for a key that a family's file leaves out.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "mistral": {"sliding_window": 4096, "num_key_value_heads": 8},
    "qwen2": {"sliding_window": 4096},
    "qwen3": {"sliding_window": 4096, "head_dim": 128},
}


class _Settings(BaseModel):
    num_hidden_layers: PositiveInt
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_attention_heads: PositiveInt
    vocab_size: PositiveInt
    max_position_embeddings: PositiveInt = 2048
    num_key_value_heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    rms_norm_eps: PositiveFloat = 1e-6
    hidden_act: str = "silu"
    attention_bias: bool = False
    mlp_bias: bool = False
    tie_word_embeddings: bool = False
    sliding_window: PositiveInt | None = None
    use_sliding_window: bool = False
    rope_scaling: dict[str, Any] | None = None
    rope_parameters: dict[str, Any] | None = None
    quantization_config: dict[str, Any] | None = None


class _Rope(BaseModel):
    rope_theta: PositiveFloat = 10000.0
    partial_rotary_factor: float | None = None
    rope_type: str | None = None
    type: str | None = None
    factor: PositiveFloat = 1.0


class _Llama3Rope(BaseModel):
    low_freq_factor: PositiveFloat
    high_freq_factor: PositiveFloat
    original_max_position_embeddings: PositiveInt


def require_family(family: object, where: object) -> str:
    if not isinstance(family, str) or family not in FAMILIES:
        raise unsupported(
            where,
            f"the architecture '{family}'",
            f"The language models that are: {', '.join(FAMILIES.values())}. "
            "Export a model of any other kind to ONNX, and name that file.",
        )
    return family


def read_architecture(values: Mapping[str, Any], where: object) -> Architecture:
    family = require_family(values.get("model_type"), where)
    given = parsed(_Settings, {**_DEFAULTS.get(family, {}), **values}, where)
    for name in values.get("architectures") or ():
        if name != f"{FAMILIES[family]}ForCausalLM":
            raise unsupported(where, f"the architecture '{name}'")
    if given.quantization_config:
        method = given.quantization_config.get("quant_method", "another tool")
        raise unsupported(
            where, f"weights quantised by '{method}'", "Use the original model, or a GGUF file."
        )
    if given.hidden_act not in ("silu", "swish"):
        raise unsupported(where, f"the activation '{given.hidden_act}'")
    heads = given.num_attention_heads
    kv_heads, head_size = given.num_key_value_heads, given.head_dim or given.hidden_size // heads
    if heads % (kv_heads or heads) or head_size % 8 or not head_size:
        raise unsupported(where, f"{heads} heads of {head_size} values on {kv_heads} key heads")
    # Up to the size of its window, sliding attention is the same as full attention.
    window = given.sliding_window if family == "mistral" or given.use_sliding_window else None
    biases = (ATTENTION if given.attention_bias else ()) + (MLP if given.mlp_bias else ())
    rope = {**values, **(given.rope_scaling or given.rope_parameters or {})}
    return Architecture(
        family=FAMILIES[family],
        layers=given.num_hidden_layers,
        hidden=given.hidden_size,
        heads=heads,
        kv_heads=kv_heads or heads,
        head_size=head_size,
        intermediate=given.intermediate_size,
        vocabulary=given.vocab_size,
        max_context=min(filter(None, [given.max_position_embeddings, window])),
        norm_epsilon=given.rms_norm_eps,
        frequencies=_frequencies(rope, head_size, where),
        biases=ATTENTION_INPUTS if family == "qwen2" else biases,
        has_head_norms=family == "qwen3",
        is_tied=given.tie_word_embeddings,
    )


def _frequencies(values: Mapping[str, Any], head_size: int, where: object) -> tuple[float, ...]:
    rope = parsed(_Rope, values, where)
    if rope.partial_rotary_factor not in (None, 1):
        raise unsupported(where, f"`partial_rotary_factor` {rope.partial_rotary_factor}")
    frequencies = rope.rope_theta ** -(np.arange(0, head_size, 2) / head_size)
    match rope.rope_type or rope.type or "default":
        case "default" | "none":
            pass
        case "linear":
            frequencies /= rope.factor
        case "llama3":
            # Pairs that turn often in the trained context keep their speed; the others slow down.
            band = parsed(_Llama3Rope, values, where)
            turns = band.original_max_position_embeddings * frequencies / (2 * math.pi)
            edges = [band.low_freq_factor, band.high_freq_factor]
            frequencies *= np.interp(turns, edges, [1 / rope.factor, 1])
        case other:
            raise unsupported(where, f"the rope scaling '{other}'")
    return tuple(frequencies.tolist())
