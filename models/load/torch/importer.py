"""A PyTorch model, converted, stored and checked."""

import logging
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter

from ....core.store import Store
from ....core.values import Slice
from ....errors import ModelError
from .. import hub
from ..check import checked
from ..converter import Framework
from ..repository import MODULES, TOKENIZER, Repository, parsed, read_json, unsupported
from .jobs import Job, Kind, Pretrained, Program

log = logging.getLogger(__name__)

_PYTORCH = Framework("PyTorch", "torch", ("torch", "onnxscript"))
_PREPROCESSING = ("preprocessor_config.json", "processor_config.json")
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_SUPPORTED = (
    "Picture classifiers, detectors of DETR's kind, picture and text embedders, and language "
    "models are. Export any other model to ONNX, and name that file."
)


class _Index(BaseModel):
    weight_map: dict[str, str]


def kind_of(repository: Repository) -> Kind:
    """Before any weights are fetched."""
    name = repository.architecture
    if repository.is_timm:
        return "classifier" if repository.config.get("num_classes") else "picture"
    if "ForImageClassification" in name:
        return "classifier"
    if name.endswith("ForObjectDetection"):
        return "detector"
    is_bare = name.endswith("Model") and not repository.config.get("is_encoder_decoder")
    if is_bare and "vision_config" in repository.config:
        return "picture"
    if name.endswith(("Model", "LM")) and repository.find(MODULES):
        return "text"
    if is_bare and "patch_size" not in repository.config and "vocab_size" in repository.config:
        if repository.find(TOKENIZER):
            return "text"
    elif is_bare and repository.find(*_PREPROCESSING):
        return "picture"
    name = name or repository.config.get("model_type", "")
    what = f"the architecture '{name}'" if name else "a config.json that names no architecture"
    raise unsupported(repository, what, _SUPPORTED)


def import_pretrained(
    name: str, repository: Repository, kind: Kind, trusted: bool, store: Store, max_tokens: int = 0
) -> Slice:
    if repository.config.get("quantization_config"):
        raise unsupported(repository, "quantised weights", "Use the original model.")
    _PYTORCH.require(name, "transformers", *["timm", "torchvision"] * (kind != "text"))
    if kind != "text" and not repository.is_timm and not repository.find(*_PREPROCESSING):
        raise ModelError(
            f"{repository} lacks {_PREPROCESSING[0]}, which says how it takes pictures. Save its "
            "image processor there too, with `processor.save_pretrained(FOLDER)`."
        )
    _fetch_weights(repository)
    if trusted and repository.remote and "auto_map" in repository.config:
        hub.download_code(repository.remote, repository.folder.name)
    job = Pretrained(repository.folder.absolute(), kind, trusted, max_tokens)
    # All is here by now. Only trusted code, which may lie in another repository, may fetch more.
    return _import_job(name, job, store, {} if trusted else {"HF_HUB_OFFLINE": "1"})


def _fetch_weights(repository: Repository) -> None:
    found = repository.find(*(name + end for name in _WEIGHTS for end in ("", ".index.json")))
    if found is None:
        exported = repository.remote and repository.find("onnx/model.onnx")
        remedy = "Copy the model's whole folder, or choose another."
        if exported:
            remedy = f"Name its export, hf:{repository}/onnx/model.onnx, and set `input`."
        raise ModelError(f"{repository} has no {' and no '.join(_WEIGHTS)}. {remedy}")
    if found.suffix == ".json":
        for shard in set(parsed(_Index, read_json(found), found).weight_map.values()):
            repository.need(shard)


def require_trust(name: str, trusted: bool) -> None:
    if not trusted:
        raise ModelError(
            f"{name} is a PyTorch program, which may hold pickles, and those run code when they "
            "are loaded. If you trust it, pass --trust-model-code (trust_model_code=True)."
        )


def import_program(name: str, path: Path, store: Store) -> Slice:
    _PYTORCH.require(name)
    return _import_job(name, Program(path), store, {})


def _import_job(name: str, job: Job, store: Store, environment: dict[str, str]) -> Slice:
    convert = partial(
        _PYTORCH.convert,
        f"{__package__}.worker",
        TypeAdapter[Job](Job).dump_json(job),
        environment={"HF_HUB_DISABLE_TELEMETRY": "1", **environment},
    )
    return _checked(name, convert, store)


def _checked(name: str, convert: Callable[[Path], None], store: Store) -> Slice:
    def naming_the_model(scratch: Path) -> None:
        try:
            convert(scratch)
        except ModelError as error:
            raise ModelError(f"cannot import {name}: {error}") from None

    return checked(name, _PYTORCH, naming_the_model, store)


def is_module(candidate: object) -> bool:
    """Whoever holds one has imported PyTorch. A Keras model on that backend is one too."""
    torch, keras = sys.modules.get("torch"), sys.modules.get("keras")
    is_keras = keras is not None and isinstance(candidate, keras.Model)
    return torch is not None and isinstance(candidate, torch.nn.Module) and not is_keras


def import_module(name: str, module: Any, example: object, store: Store) -> Slice:
    """In this process, the only one that has its code."""
    if example is None:
        raise ModelError(
            "a torch.nn.Module needs an `example` of its inputs, such as "
            "`example=torch.rand(1, 3, 224, 224)`."
        )
    _PYTORCH.require(name)
    from .export import export, with_example

    def convert_here(scratch: Path) -> None:
        export(with_example(module, example), scratch, partial(log.info, "  %s"))

    return _checked(name, convert_here, store)
