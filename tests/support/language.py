"""Tiny language models with random weights, and a plain NumPy decoder to compare with."""

import json
import math
import string
from dataclasses import dataclass
from itertools import pairwise

import gguf
import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from layerline.cluster.load import load_config
from layerline.initializer.compile import compile_config
from layerline.verify.language import logits

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n{% if enable_thinking is false %}(no thought){% endif %}"
)
CONTROLS = ["<|im_start|>", "<|im_end|>"]

_AS_BYTES = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
_CHARACTERS = string.ascii_letters + string.digits + " .,?!()<>|_\n\x1b"
TOKENS = [*CONTROLS, *_AS_BYTES.pre_tokenize_str(_CHARACTERS)[0][0], "th"]
END = TOKENS.index("<|im_end|>")

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
VARIANTS = {
    "llama": {"model_type": "llama"},
    "llama, tied": {"model_type": "llama", "tie_word_embeddings": True, "num_key_value_heads": 4},
    "llama, biased": {"model_type": "llama", "attention_bias": True, "mlp_bias": True},
    "llama 3": {"model_type": "llama", "rope_scaling": LLAMA3_ROPE},
    "llama, linear": {
        "model_type": "llama",
        "rope_scaling": {"rope_type": "linear", "factor": 4.0},
    },
    "mistral": {"model_type": "mistral", "head_dim": 32, "sliding_window": 128},
    "qwen2": {"model_type": "qwen2", "rope_theta": 1e6, "tie_word_embeddings": True},
    "qwen3": {"model_type": "qwen3", "head_dim": 32},
}


def tokenizer():
    made = Tokenizer(models.BPE({text: n for n, text in enumerate(TOKENS)}, [("t", "h")]))
    made.pre_tokenizer, made.decoder = _AS_BYTES, decoders.ByteLevel()
    made.add_special_tokens(CONTROLS)
    return made


def prompt_ids(*turns):
    """Of a user's message, or of the user's and the model's in turn."""
    text = "".join(
        "<|im_start|>{role}\n{content}<|im_end|>\n".format(**each) for each in conversation(*turns)
    )
    return tokenizer().encode(f"{text}<|im_start|>assistant\n").ids


def conversation(*turns):
    return [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(turns)]


@dataclass
class Tiny:
    settings: dict
    weights: dict

    @classmethod
    def of(cls, variant="llama", **changes):
        settings = {
            "num_hidden_layers": 4,
            "hidden_size": 64,
            "intermediate_size": 96,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "vocab_size": len(TOKENS),
            "max_position_embeddings": 4096,
            "rms_norm_eps": 1e-5,
            "rope_theta": 10000.0,
            "eos_token_id": END,
            **VARIANTS[variant],
            **changes,
        }
        return cls(settings, _random_weights(settings))

    def write(self, folder, shards=1, dtype=np.float32, template=TEMPLATE, generation=None):
        folder.mkdir(parents=True, exist_ok=True)
        files = {"config.json": self.settings, "generation_config.json": generation}
        files["tokenizer_config.json"] = {"chat_template": template, "eos_token": "<|im_end|>"}
        places = {
            name: f"model-{n % shards}.safetensors" if shards > 1 else "model.safetensors"
            for n, name in enumerate(self.weights)
        }
        if shards > 1:
            files["model.safetensors.index.json"] = {"weight_map": places}
        for file in set(places.values()):
            own = {n: w.astype(dtype) for n, w in self.weights.items() if places[n] == file}
            save_file(own, folder / file, {"format": "pt"})
        for name, content in files.items():
            if content:
                (folder / name).write_text(json.dumps(content))
        tokenizer().save(str(folder / "tokenizer.json"))
        return folder

    def write_gguf(self, path, kind="F32", **more):
        """As llama.cpp's converter would. Returns the model of the file's rounded weights."""
        s, family = self.settings, self.settings["model_type"].replace("mistral", "llama")
        writer = gguf.GGUFWriter(path, family)
        writer.add_block_count(s["num_hidden_layers"])
        writer.add_embedding_length(s["hidden_size"])
        writer.add_feed_forward_length(s["intermediate_size"])
        writer.add_context_length(s["max_position_embeddings"])
        writer.add_head_count(s["num_attention_heads"])
        writer.add_head_count_kv(s["num_key_value_heads"])
        writer.add_key_length(size := _head_size(s))
        writer.add_layer_norm_rms_eps(s["rms_norm_eps"])
        writer.add_rope_freq_base(s["rope_theta"])
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("gpt-2")
        writer.add_token_list(TOKENS)
        writer.add_token_types([3 if text in CONTROLS else 1 for text in TOKENS])
        writer.add_token_merges(["t h"])
        writer.add_eos_token_id(END)
        writer.add_chat_template(TEMPLATE)
        if (scaling := s.get("rope_scaling")) == LLAMA3_ROPE:
            plain = _frequencies({**s, "rope_scaling": None})
            writer.add_tensor("rope_freqs.weight", (plain / _frequencies(s)).astype(np.float32))
        elif scaling:
            writer.add_rope_scaling_type(gguf.RopeScalingType(scaling["rope_type"]))
            writer.add_rope_scaling_factor(scaling["factor"])
        for key, value in more.items():
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[family.upper()], s["num_hidden_layers"])
        rounded = {}
        for name, weight in self.weights.items():
            form = gguf.GGMLQuantizationType[kind if weight.ndim == 2 else "F32"]
            rounded[name] = gguf.dequantize(gguf.quantize(weight, form), form)
            if family == "llama" and (".q_proj" in name or ".k_proj" in name):
                halves = weight.reshape(-1, 2, size // 2, *weight.shape[1:])
                weight = halves.swapaxes(1, 2).reshape(weight.shape)
            theirs = names.get_name(name, try_suffixes=(".weight", ".bias"))
            writer.add_tensor(theirs, gguf.quantize(weight, form), raw_dtype=form)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return Tiny(s, rounded)

    def logits(self, tokens):
        """After each token, in float64 and with no state."""
        s, size, count = self.settings, _head_size(self.settings), len(tokens)
        w = {name.removeprefix("model."): v.astype(np.float64) for name, v in self.weights.items()}
        angles = np.tile(np.outer(np.arange(count), _frequencies(s)), 2)

        def norm(x, name):
            mean = (x * x).mean(-1, keepdims=True)
            return x / np.sqrt(mean + s["rms_norm_eps"]) * w[f"{name}.weight"]

        def linear(x, name):
            return x @ w[f"{name}.weight"].T + w.get(f"{name}.bias", 0)

        def heads(x, name):
            x = linear(x, f"{name}_proj").reshape(count, -1, size).swapaxes(0, 1)
            x = norm(x, f"{name}_norm") if f"{name}_norm.weight" in w else x
            return np.repeat(x, s["num_attention_heads"] // len(x), 0)

        def rotated(x):
            turned = np.concatenate([-x[..., size // 2 :], x[..., : size // 2]], -1)
            return x * np.cos(angles) + turned * np.sin(angles)

        x = w["embed_tokens.weight"][tokens]
        for at in (f"layers.{n}" for n in range(s["num_hidden_layers"])):
            normed = norm(x, f"{at}.input_layernorm")
            q, k, v = (heads(normed, f"{at}.self_attn.{name}") for name in "qkv")
            scores = np.tril(np.exp(rotated(q) @ rotated(k).swapaxes(1, 2) / math.sqrt(size)))
            mixed = scores / scores.sum(-1, keepdims=True) @ v
            x = x + linear(mixed.swapaxes(0, 1).reshape(count, -1), f"{at}.self_attn.o_proj")
            normed = norm(x, f"{at}.post_attention_layernorm")
            gate, up = (linear(normed, f"{at}.mlp.{name}_proj") for name in ("gate", "up"))
            x = x + linear(gate / (1 + np.exp(-gate)) * up, f"{at}.mlp.down_proj")
        return linear(norm(x, "norm"), "lm_head" if "lm_head.weight" in w else "embed_tokens")

    def answer(self, *turns, tokens=12):
        """The greedy one."""
        ids = prompt_ids(*turns)
        for _ in range(tokens):
            ids.append(int(self.logits(ids)[-1].argmax()))
        return tokenizer().decode(ids[-tokens:])


def reciting(reply):
    """A model that gives this reply to everything. No character may come twice in it."""
    tiny = Tiny.of(hidden_size=128)
    weights = {name: np.zeros_like(weight) for name, weight in tiny.weights.items()}
    weights["model.norm.weight"] += 1
    weights["model.embed_tokens.weight"] += np.eye(len(TOKENS), 128, dtype=np.float32)
    for token, following in pairwise([*tokenizer().encode(f"\n{reply}").ids, END]):
        weights["lm_head.weight"][following, token] = 1
    return Tiny(tiny.settings, weights)


def _head_size(settings):
    return settings.get("head_dim", settings["hidden_size"] // settings["num_attention_heads"])


def _frequencies(settings):
    size, scaling = _head_size(settings), settings.get("rope_scaling")
    plain = np.array([settings["rope_theta"] ** (-n / size) for n in range(0, size, 2)])
    if not scaling:
        return plain
    if scaling["rope_type"] == "linear":
        return plain / scaling["factor"]
    low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
    waves = 2 * math.pi / plain
    smooth = np.clip(
        (scaling["original_max_position_embeddings"] / waves - low) / (high - low), 0, 1
    )
    return (1 - smooth) * plain / scaling["factor"] + smooth * plain


def _random_weights(s):
    random, weights, family = np.random.default_rng(0), {}, s["model_type"]
    hidden, wide, size = s["hidden_size"], s["intermediate_size"], _head_size(s)
    queries, keys = s["num_attention_heads"] * size, s["num_key_value_heads"] * size

    def matrix(name, rows, columns, has_bias=False):
        weights[f"{name}.weight"] = random.normal(0, columns**-0.5, (rows, columns))
        if has_bias:
            weights[f"{name}.bias"] = random.normal(0, 0.3, rows)

    def gain(name, length):
        weights[f"{name}.weight"] = random.uniform(0.5, 1.5, length)

    for name in ["model.embed_tokens", *["lm_head"] * (not s.get("tie_word_embeddings"))]:
        matrix(name, s["vocab_size"], hidden)
        weights[f"{name}.weight"] *= 4
        weights[f"{name}.weight"][: len(CONTROLS)] *= 0.05  # So that answers seldom end.
    for at in (f"model.layers.{n}" for n in range(s["num_hidden_layers"])):
        for name, rows in zip("qkv", (queries, keys, keys), strict=True):
            has_bias = family == "qwen2" or s.get("attention_bias")
            matrix(f"{at}.self_attn.{name}_proj", rows, hidden, has_bias)
        matrix(f"{at}.self_attn.o_proj", hidden, queries, s.get("attention_bias"))
        for name, shape in (
            ("gate", (wide, hidden)),
            ("up", (wide, hidden)),
            ("down", (hidden, wide)),
        ):
            matrix(f"{at}.mlp.{name}_proj", *shape, s.get("mlp_bias"))
        gain(f"{at}.input_layernorm", hidden)
        gain(f"{at}.post_attention_layernorm", hidden)
        for name in "qk" * (family == "qwen3"):
            gain(f"{at}.self_attn.{name}_norm", size)
    gain("model.norm", hidden)
    return {name: weight.astype(np.float32) for name, weight in weights.items()}


def stages(model, *replicas, layers=4, **settings):
    """A config with a role for each entry: a count of nodes, an address, or a list of them."""
    roles = {
        f"stage{n}": {
            "until": f"layers.{(n + 1) * layers // len(replicas) - 1}",
            "nodes": [nodes] if isinstance(nodes, str) else nodes,
        }
        for n, nodes in enumerate(replicas)
    }
    del roles[f"stage{len(replicas) - 1}"]["until"]
    return {"model": str(model), "precision": "float32", "roles": roles, **settings}


_HOLD = """
import signal, sys, threading
from layerline.engine.part import PartRunner
advance, released = PartRunner.advance, threading.Event()
signal.signal(signal.SIGUSR1, lambda *_: released.set())
def held(runner, members, *others):
    if any({position} in each.positions for each in members) and not released.is_set():
        print("Held", file=sys.stderr, flush=True)
        released.wait(90)
    return advance(runner, members, *others)
PartRunner.advance = held
"""


def holding_node(processes, position, *options, **where):
    """It logs "Held" before it runs that position, and goes on at SIGUSR1."""
    return processes.patched_node(_HOLD.format(position=position), *options, **where)


class InProcess:
    """A config's slices, run here."""

    def __init__(self, config):
        self._config = load_config(config)
        self.compiled = compile_config(self._config)

    def logits(self, *texts, piece=16):
        """After each token of the last text. The others run before it, in the same state."""
        rows = np.concatenate([*logits(self.compiled.model, self._config, texts, piece)])
        return rows[-len(texts[-1]) :]
