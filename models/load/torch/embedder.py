"""A text embedder: an encoder, and the steps that sentence-transformers lists after it."""

import logging
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any, Literal

import numpy as np
from onnx import ModelProto, TensorProto, helper
from pydantic import BaseModel, Field
from safetensors.numpy import load_file

from ....core.store import Store
from ....core.values import EMBEDDING, Slice
from ....errors import ModelError
from ...builder import Builder
from ...graph import Graph
from ...model import Model, Traits
from ...normal_form import store_in_normal_form
from ...text import TOKEN_IDS, TextInput, require_tokenizers
from ...weights import data_files
from ..formats import read_onnx
from ..repository import (
    MODULES,
    TOKENIZER,
    Repository,
    parsed,
    read_json,
    read_tokenizer,
    unsupported,
)
from .importer import import_pretrained
from .jobs import HIDDEN

log = logging.getLogger(__name__)

_EXPORTS = ("onnx/model.onnx", "model.onnx")
_FILLED_WITH = {"attention_mask": 1, "token_type_ids": 0}
_TOKEN_OUTPUTS = (HIDDEN, "token_embeddings")
_POOLING_FLAGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
"""In the order in which their vectors are joined."""
_ACTIVATIONS = {"Identity": "Identity", "Tanh": "Tanh", "ReLU": "Relu", "Sigmoid": "Sigmoid"}
_POSITIONS_START_AT_2 = ("roberta", "xlm-roberta", "camembert", "mpnet")
_USUAL_LENGTH = 512


class _Step(BaseModel):
    path: str = ""
    type: str

    @property
    def kind(self) -> str:
        return self.type.rpartition(".")[2]

    def file(self, name: str) -> str:
        return str(PurePosixPath(self.path, name))


class _Settings(BaseModel):
    """From several files."""

    max_seq_length: int | None = Field(None, gt=1)
    model_max_length: float | None = Field(None, gt=1)
    max_position_embeddings: int | None = Field(None, gt=3)
    do_lower_case: bool = False
    prompts: dict[str, str] | None = None
    default_prompt_name: str | None = None
    truncation_side: Literal["left", "right"] | None = None
    truncate_dim: int | None = Field(None, gt=0)


def import_embedder(name: str, repository: Repository, trusted: bool, store: Store) -> Slice:
    require_tokenizers()
    steps, settings = _steps(repository), _settings(repository)
    text = _text_input(repository, settings)
    tail = _Tail(repository, store, has_prompt=bool(text.prompt))
    if steps:
        for step in steps:
            tail.add(step)
    else:
        tail.pool(["mean"])
    if settings.truncate_dim:
        tail.keep_first(settings.truncate_dim)
    encoder = _exported(name, repository, store) or Model(
        name, import_pretrained(name, repository, "text", trusted, store, text.max_tokens), store
    )
    model = tail.after(encoder.proto, next(n for n in _TOKEN_OUTPUTS if n in encoder.graph.outputs))
    caveat = (
        ""
        if steps
        else (
            f"it has no {MODULES}, so its tokens' vectors are averaged, and not normalised, as "
            "sentence-transformers would do. Check that its page asks for mean pooling."
        )
    )
    replace(Traits.of(encoder.proto), task="embed", text=text, caveat=caveat).attach(model)
    return store_in_normal_form(model, store.folder, store)


def _steps(repository: Repository) -> list[_Step]:
    """Those after the encoder."""
    if not (path := repository.find(MODULES)):
        return []
    steps = [parsed(_Step, each, path) for each in read_json(path, list) if isinstance(each, dict)]
    if [step.kind for step in steps[:2]] != ["Transformer", "Pooling"] or steps[0].path:
        listed = ", ".join(step.kind for step in steps)
        raise unsupported(
            repository, f"the steps [{listed}]", "They must begin with Transformer and Pooling."
        )
    return steps[1:]


def _settings(repository: Repository) -> _Settings:
    tokenizer = repository.json("tokenizer_config.json")
    own = {
        "max_position_embeddings": repository.config.get("max_position_embeddings"),
        **{key: tokenizer.get(key) for key in ("model_max_length", "truncation_side")},
        **repository.json("sentence_bert_config.json"),
        **repository.json("config_sentence_transformers.json"),
    }
    return parsed(_Settings, own, repository)


def _text_input(repository: Repository, given: _Settings) -> TextInput:
    positions = given.max_position_embeddings or given.max_seq_length or _USUAL_LENGTH
    positions -= 2 * (repository.config.get("model_type") in _POSITIONS_START_AT_2)
    return TextInput(
        read_tokenizer(repository.need(TOKENIZER)).to_str(),
        int(min(given.max_seq_length or given.model_max_length or positions, positions)),
        given.do_lower_case,
        (given.prompts or {}).get(given.default_prompt_name or "", ""),
        keeps_end=given.truncation_side == "left",
    )


def _exported(name: str, repository: Repository, store: Store) -> Model | None:
    """The repository's own ONNX file, if it is a plain encoder. It is made to take only ids."""
    if not (path := repository.find(*_EXPORTS)):
        return None
    model = read_onnx(path)
    graph = Graph.of(model)
    inputs = [each for each in graph.inputs if each not in graph.weights]
    is_plain = TOKEN_IDS in inputs and {*inputs} <= {TOKEN_IDS, *_FILLED_WITH}
    if not is_plain or {*graph.outputs}.isdisjoint(_TOKEN_OUTPUTS):
        return None
    for file in data_files(model):
        repository.need((path.parent.relative_to(repository.folder) / file).as_posix())
    model.graph.node.append(
        helper.make_node("Shape", [TOKEN_IDS], ["input_ids:shape"], "input_shape")
    )
    for each in {*inputs} - {TOKEN_IDS}:
        value = helper.make_tensor("value", graph.element_type(each), [1], [_FILLED_WITH[each]])
        node = helper.make_node("ConstantOfShape", ["input_ids:shape"], [each], each, value=value)
        model.graph.node.append(node)
    del model.graph.input[:]
    model.graph.input.append(helper.make_tensor_value_info(TOKEN_IDS, TensorProto.INT64, [1, None]))
    return Model(name, store_in_normal_form(model, path.parent, store), store)


class _Tail:
    """From a vector for each token to the text's. It is written for any opset from 11."""

    def __init__(self, repository: Repository, store: Store, has_prompt: bool) -> None:
        self._repository, self._has_prompt = repository, has_prompt
        self._builder = Builder(store)
        self._last = self._builder.add("Cast", "pooling.tokens", "tokens", to=TensorProto.FLOAT)

    def add(self, step: _Step) -> None:
        settings = {} if step.kind == "Normalize" else self._settings(step)
        if step.kind == "Pooling":
            if self._has_prompt and settings.get("include_prompt") is False:
                raise unsupported(self._repository, "a prompt that is left out of the pooling")
            modes = settings.get("pooling_mode") or [
                mode
                for mode, flag in _POOLING_FLAGS.items()
                if settings.get(f"pooling_mode_{flag}")
            ]
            self.pool([modes] if isinstance(modes, str) else modes or ["mean"])
        elif step.kind == "Dense":
            if settings.get("use_residual"):
                raise unsupported(self._repository, "a dense step with a residual connection")
            self._dense(step, str(settings.get("activation_function", "Tanh")).rpartition(".")[2])
        elif step.kind == "Normalize":
            self._last = self._builder.add("LpNormalization", "normalize", self._last, axis=1, p=2)
        else:
            raise unsupported(self._repository, f"the step '{step.type}'")

    def pool(self, modes: list[str]) -> None:
        add, tokens, vectors = self._builder.add, self._last, []
        for mode in modes:
            name = f"pooling.{mode}"
            if mode in ("cls", "lasttoken"):
                index = np.array(0 if mode == "cls" else -1, np.int64)
                vectors.append(add("Gather", name, tokens, index, axis=1))
            elif mode in ("mean", "max"):
                # Unlike the reductions, these take their axes in one way in all opsets.
                across = add("Transpose", f"{name}.across", tokens, perm=[0, 2, 1])
                pooled = add(
                    "GlobalMaxPool" if mode == "max" else "GlobalAveragePool",
                    f"{name}.pool",
                    across,
                )
                vectors.append(add("Flatten", name, pooled))
            else:
                raise unsupported(self._repository, f"the pooling '{mode}'")
        self._last = add("Concat", "pooling.join", *vectors, axis=1) if vectors[1:] else vectors[0]

    def keep_first(self, count: int) -> None:
        start, stop, axis = (np.array([value], np.int64) for value in (0, count, 1))
        self._last = self._builder.add("Slice", "truncate", self._last, start, stop, axis)

    def after(self, encoder: ModelProto, tokens: str) -> ModelProto:
        self._builder.add("Identity", "output", self._last)
        tail, model = self._builder.finish("tokens", (), EMBEDDING).graph, ModelProto()
        tail.node[0].input[0] = tokens
        model.CopyFrom(encoder)
        model.graph.node.extend(tail.node)
        model.graph.initializer.extend(tail.initializer)
        del model.graph.output[:]
        model.graph.output.extend(tail.output)
        return model

    def _settings(self, step: _Step) -> dict[str, Any]:
        is_known = step.kind in ("Pooling", "Dense")
        settings: dict[str, Any] = (
            read_json(self._repository.need(step.file("config.json"))) if is_known else {}
        )
        return settings

    def _dense(self, step: _Step, activation: str) -> None:
        if activation not in _ACTIVATIONS:
            raise unsupported(self._repository, f"the activation '{activation}'")
        path = self._repository.need(step.file("model.safetensors"))
        try:
            saved = {name: value.astype(np.float32) for name, value in load_file(path).items()}
            weights = [saved["linear.weight"], *([saved["linear.bias"]] if len(saved) > 1 else [])]
        except Exception:  # It raises no narrower class.
            raise ModelError(f"{path} holds no dense layer's weights. Download it again.") from None
        name = step.path or "dense"
        product = self._builder.add("Gemm", name, self._last, *weights, transB=1)
        self._last = self._builder.add(_ACTIVATIONS[activation], f"{name}:activation", product)
