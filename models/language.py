"""What is known of a language model beside its graph."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from ..core.values import MAX_BATCH, Digest, Sampling, State

EMBEDDING = "embed_tokens"
HEAD = "lm_head"
SAMPLER = "sampler"
TABLES = (f"{EMBEDDING}.weight", f"{HEAD}.weight")

HEAD_ROWS = 8192
"""The head is cut into matrices of so many, since a node holds each twice while it loads it."""

DEFAULT_CONTEXT = 2048
DEFAULT_PRECISION = "int8"

ATTENTION_INPUTS = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
ATTENTION = (*ATTENTION_INPUTS, "self_attn.o_proj")
MLP = ("mlp.gate_proj", "mlp.up_proj", "mlp.down_proj")


@dataclass(frozen=True)
class Architecture:
    """A decoder of the Llama kind. Weights have Hugging Face's names, less `model.`."""

    family: str
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head_size: int
    intermediate: int
    vocabulary: int
    max_context: int
    norm_epsilon: float
    frequencies: tuple[float, ...]
    """Of the rotary embedding: for each pair of a head's values, its angle at position 1."""
    is_interleaved: bool = False
    """Whether those pairs are neighbours, and not one from each half of the head."""
    biases: tuple[str, ...] = ()
    """The projections that have one."""
    has_head_norms: bool = False
    is_tied: bool = False
    """Whether the head uses the embedding's weights."""

    def block_shapes(self) -> dict[str, tuple[int, ...]]:
        hidden, wide = self.hidden, self.intermediate
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        sizes = [(queries, hidden), (keys, hidden), (keys, hidden), (hidden, queries)]
        sizes += [(wide, hidden), (wide, hidden), (hidden, wide)]
        matrices = dict(zip((*ATTENTION, *MLP), sizes, strict=True))
        norms = {"input_layernorm": hidden, "post_attention_layernorm": hidden}
        if self.has_head_norms:
            norms |= {"self_attn.q_norm": self.head_size, "self_attn.k_norm": self.head_size}
        return {
            **{f"{name}.weight": shape for name, shape in matrices.items()},
            **{f"{name}.bias": matrices[name][:1] for name in self.biases},
            **{f"{name}.weight": (size,) for name, size in norms.items()},
        }

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of every weight."""
        table, block = (self.vocabulary, self.hidden), self.block_shapes()
        return {
            f"{EMBEDDING}.weight": table,
            **{f"layers.{n}.{name}": block[name] for n in range(self.layers) for name in block},
            "norm.weight": (self.hidden,),
            **({} if self.is_tied else {f"{HEAD}.weight": table}),
        }

    @property
    def state_bytes(self) -> int:
        """Of one token in one block: its keys and values, in float32."""
        return 2 * self.kv_heads * self.head_size * 4


@dataclass(frozen=True)
class Form:
    """How a weight is held. If it is quantised, a value is (code - zero point) * scale."""

    bits: int = 32
    group: int = 0
    """So many values of a row share a scale, which is a float32. 0 for plain floats."""
    has_zero_points: bool = False
    """One for each group, packed as the codes are. Without, it is the middle code."""

    def groups(self, shape: tuple[int, ...]) -> int:
        return math.prod(shape) // self.group if self.group else 0

    def stored_bytes(self, shape: tuple[int, ...]) -> int:
        each_group = 32 + self.bits * self.has_zero_points
        return (math.prod(shape) * self.bits + self.groups(shape) * each_group) // 8


@dataclass(frozen=True)
class Outline:
    """All that planning needs. It is known without the weights' values."""

    architecture: Architecture
    forms: Mapping[str, Form]
    """Of each weight."""

    @property
    def precision(self) -> str:
        """Of most of the blocks' weights."""
        values: Counter[int] = Counter()
        for name, shape in self.architecture.shapes().items():
            values[self.forms[name].bits] += 0 if name in TABLES else math.prod(shape)
        most = values.most_common(1)[0][0]
        return "float32" if most == Form.bits else f"int{most}"

    @property
    def stored_bytes(self) -> int:
        shapes = self.architecture.shapes()
        names = [*shapes, *TABLES[:1] * self.architecture.is_tied]
        return sum(self.forms[name].stored_bytes(shapes[name]) for name in names)


@dataclass(frozen=True)
class ChatFormat:
    template: str
    """In Jinja. Empty if the model has none."""
    variables: Mapping[str, str]
    """What the template may read, such as `bos_token`."""
    end_tokens: tuple[int, ...]
    sampling: Sampling
    """The model's defaults."""


@dataclass(frozen=True)
class Language(Outline):
    tokenizer: Digest
    """A tokenizer.json in the model's store."""
    chat: ChatFormat


def block_state(shape: Architecture, block: int, context: int) -> list[State]:
    """Its keys, and its values."""
    buffer, members = (1, shape.kv_heads, context, shape.head_size), range(MAX_BATCH)
    kinds = ([f"layers.{block}.{kind}.{n}" for n in members] for kind in ("keys", "values"))
    return [State(tuple(names), tuple(f"{n}:next" for n in names), buffer) for names in kinds]


def whole_state(shape: Architecture, context: int) -> list[State]:
    return [each for block in range(shape.layers) for each in block_state(shape, block, context)]
