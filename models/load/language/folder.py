"""A Hugging Face repository: config.json, tokenizer.json and safetensors files."""

import json
import logging
from dataclasses import replace
from pathlib import Path

from gguf import GGMLQuantizationType
from pydantic import BaseModel, Field
from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer

from ....core.text import read_text
from ....core.values import Sampling
from ....errors import DownloadError, ModelError
from ...language import HEAD, Architecture, ChatFormat
from ..formats import why_unreadable
from ..repository import (
    CONFIG,
    TOKENIZER,
    Repository,
    parsed,
    read_json,
    read_tokenizer,
    unsupported,
)
from .checkpoint import Checkpoint, Weight
from .settings import read_architecture

log = logging.getLogger(__name__)

_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_GENERATION = "generation_config.json"
_TOKENIZER_CONFIG = "tokenizer_config.json"
_TEMPLATE = "chat_template.jinja"
_OPTIONAL = (_GENERATION, _TOKENIZER_CONFIG, _TEMPLATE, _INDEX)

_KINDS = ("F32", "F16", "BF16")


class _Generation(BaseModel):
    eos_token_id: int | list[int] | None = None
    do_sample: bool = False
    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, gt=0, le=1)
    top_k: int | None = Field(None, ge=0)
    repetition_penalty: float | None = Field(None, gt=0)


class _Index(BaseModel):
    weight_map: dict[str, str]


class _Token(BaseModel):
    content: str


class _NamedTemplate(BaseModel):
    name: str
    template: str


class _TokenizerConfig(BaseModel):
    chat_template: str | list[_NamedTemplate] | None = None
    bos_token: str | _Token | None = None
    eos_token: str | _Token | None = None
    unk_token: str | _Token | None = None
    pad_token: str | _Token | None = None


def download_folder(repository: Repository) -> Path:
    """Once it is all in the cache, it uses no network."""
    folder = repository.folder
    architecture_in(folder)  # Refuse it before the weights are fetched.
    for name in _OPTIONAL:
        try:
            repository.find(name)
        except DownloadError:
            if not all(path.is_file() for path in _needed(folder)):
                raise
            log.warning("Hugging Face cannot be asked whether %s has a %s.", repository, name)
            break
    for path in _needed(folder) if repository.remote else ():
        repository.need(path.name)
    return folder


def files_of(folder: Path) -> list[Path]:
    """Those that are read."""
    paths = [folder / CONFIG, *_needed(folder), *(folder / name for name in _OPTIONAL)]
    return [path for path in paths if path.is_file()]


def architecture_in(folder: Path) -> Architecture:
    return read_architecture(read_json(folder / CONFIG), folder / CONFIG)


def read_folder(folder: Path) -> Checkpoint:
    architecture = architecture_in(folder)
    for path in _needed(folder):
        if not path.is_file():
            raise ModelError(
                f"{folder} lacks {path.name}. Copy the model's whole folder, with its "
                f"{TOKENIZER} and its weights as safetensors."
            )
    weights = {name: w for path in _shards(folder) for name, w in _weights_in(path).items()}
    architecture = replace(
        architecture, is_tied=architecture.is_tied and f"{HEAD}.weight" not in weights
    )
    tokenizer = read_tokenizer(folder / TOKENIZER)
    return Checkpoint(folder, architecture, weights, tokenizer, _chat_format(folder, tokenizer))


def _needed(folder: Path) -> list[Path]:
    return [folder / TOKENIZER, *_shards(folder)]


def _shards(folder: Path) -> list[Path]:
    if (folder / _WEIGHTS).is_file() or not (folder / _INDEX).is_file():
        return [folder / _WEIGHTS]
    names = parsed(_Index, read_json(folder / _INDEX), folder / _INDEX).weight_map.values()
    return [folder / name for name in sorted({Path(name).name for name in names})]


def _weights_in(path: Path) -> dict[str, Weight]:
    try:
        safe_open(path, "numpy")  # It checks the header, but does not tell the offsets.
    except SafetensorError:
        raise ModelError(f"{path} is not a safetensors file: {why_unreadable(path)}") from None
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
    weights = {}
    for name, entry in header.items():
        if name == "__metadata__" or name.endswith("rotary_emb.inv_freq"):
            continue
        if entry["dtype"] not in _KINDS:
            raise unsupported(
                path, f"'{name}' in {entry['dtype']}", "Use the original model, or a GGUF file."
            )
        weights[name.removeprefix("model.")] = Weight(
            path,
            start + entry["data_offsets"][0],
            tuple(entry["shape"]),
            GGMLQuantizationType[entry["dtype"]],
        )
    return weights


def _chat_format(folder: Path, tokenizer: Tokenizer) -> ChatFormat:
    model, generation = (
        parsed(_Generation, read_json(folder / name), folder / name)
        for name in (CONFIG, _GENERATION)
    )
    text = parsed(
        _TokenizerConfig, read_json(folder / _TOKENIZER_CONFIG), folder / _TOKENIZER_CONFIG
    )
    template = text.chat_template
    if (folder / _TEMPLATE).is_file():
        template = read_text(folder / _TEMPLATE, "chat template")
    elif isinstance(template, list):
        template = next((each.template for each in template if each.name == "default"), None)
    variables = {
        name: token.content if isinstance(token, _Token) else token
        for name, token in text
        if name.endswith("_token") and token
    }
    ends = {tokenizer.token_to_id(variables.get("eos_token", ""))}
    for ids in (model.eos_token_id, generation.eos_token_id):
        ends.update(ids if isinstance(ids, list) else [ids])
    temperature = 1.0 if generation.temperature is None else generation.temperature
    sampling = Sampling(
        temperature=temperature if generation.do_sample else 0.0,
        top_p=generation.top_p or 1.0,
        top_k=generation.top_k or 0,
        repetition_penalty=generation.repetition_penalty or 1.0,
    )
    end_tokens = tuple(sorted(end for end in ends if end is not None))
    return ChatFormat(template or "", variables, end_tokens, sampling)
