"""A tiny sentence embedder with an ONNX file, and what it should give, in NumPy."""

import json

import numpy as np
from onnx import TensorProto
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from .graphs import Sketch, save

WORDS = ["[UNK]", "[CLS]", "[SEP]", "a", "cat", "dog", "sat", "query:", "café"]
MAX_TOKENS = 8

_random = np.random.default_rng(0)
TABLE, TYPES, MIX, DENSE = (
    _random.standard_normal(shape, np.float32)
    for shape in ((len(WORDS), 6), (2, 6), (6, 6), (4, 6))
)


def hidden(text):
    ids = [WORDS.index(word) if word in WORDS else 0 for word in text.split()]
    return np.tanh((TABLE[[1, *ids[: MAX_TOKENS - 2], 2]] + TYPES[0]) @ MIX)


def vector(text):
    """Of the embedder that `write_embedder` makes by default."""
    mean = hidden(text).mean(axis=0)
    return mean / np.linalg.norm(mean)


def write_embedder(folder, pooling=None, steps=("Normalize",), files=None):
    sketch = Sketch()
    ids, mask, types = (
        sketch.input(name, ["batch", "tokens"], np.int64)
        for name in ("input_ids", "attention_mask", "token_type_ids")
    )
    words = sketch.add("Gather", TABLE, ids, name="/embeddings/word/Gather")
    kinds = sketch.add("Gather", TYPES, types, name="/embeddings/type/Gather")
    x = sketch.add("Add", words, kinds, name="/embeddings/Add")
    x = sketch.add("MatMul", x, MIX, name="/encoder/layer.0/dense/MatMul")
    x = sketch.add("Tanh", x, name="/encoder/layer.0/Tanh")
    kept = sketch.add("Unsqueeze", sketch.add("Cast", mask, to=TensorProto.FLOAT), [2])
    sketch.add("Mul", x, kept, name="/encoder/Mul")
    sketch.nodes[-1].output[0] = "last_hidden_state"
    listed = [{"path": "", "type": "sentence_transformers.models.Transformer"}] + [
        {"path": f"{number}_{step}", "type": f"sentence_transformers.models.{step}"}
        for number, step in enumerate(("Pooling", *steps), 1)
    ]
    contents = {
        "config.json": {"architectures": ["BertModel"], "vocab_size": len(WORDS)},
        "modules.json": listed,
        "sentence_bert_config.json": {"max_seq_length": MAX_TOKENS},
        "1_Pooling/config.json": pooling or {"pooling_mode_mean_tokens": True},
        "2_Dense/config.json": {"activation_function": "torch.nn.modules.activation.Tanh"},
        **(files or {}),
    }
    for name, content in contents.items():
        if content is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(json.dumps(content))
    (folder / "onnx").mkdir()
    save(sketch.model("last_hidden_state", opset=13), folder / "onnx/model.onnx")
    save_file({"linear.weight": DENSE}, folder / "2_Dense/model.safetensors")
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    tokenizer.enable_padding(length=MAX_TOKENS)  # As real ones are saved.
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder
