"""A model in Hugging Face's layout: a folder, or a repository whose files are fetched as needed."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Self, TypeVar

from pydantic import BaseModel, ValidationError

from ...core.store import digest_of_file
from ...core.text import read_text
from ...errors import DownloadError, ModelError
from ..cache import NotCachedError
from . import hub
from .formats import why_unreadable

if TYPE_CHECKING:
    from tokenizers import Tokenizer

M = TypeVar("M", bound=BaseModel)

CONFIG = "config.json"
TOKENIZER = "tokenizer.json"
MODULES = "modules.json"
"""The steps of a sentence-transformers model."""

_LARGEST_TOKENIZER = 256 * 2**20
_MODEL_FILES = (".json", ".safetensors", ".bin", ".onnx", ".onnx_data", ".data", ".py")


@dataclass(frozen=True)
class Repository:
    folder: Path
    remote: str | None = None
    """`ORG/REPO`. The folder is then in Hugging Face's cache, and named after its commit."""
    cached_only: bool = False

    @classmethod
    def of(cls, name: str, cached_only: bool = False) -> Self:
        """From `hf:ORG/REPO[@REVISION]`, or a folder's path."""
        if not (found := hub.repository_of(name)):
            return cls(Path(name))
        remote, revision = found
        try:
            config = hub.download(remote, CONFIG, hub.MODEL_REMEDY, cached_only, revision)
        except hub.NoSuchFileError as error:
            raise ModelError(
                f"{error} If the model is one file, such as a .onnx or .gguf, write {name}/FILE."
            ) from None
        return cls(config.parent, remote, cached_only)

    def __str__(self) -> str:
        return self.remote or str(self.folder)

    def find(self, *names: str) -> Path | None:
        """The first of these files that it has. A repository is asked only once about each."""
        return next(filter(None, map(self._find, names)), None)

    def need(self, name: str) -> Path:
        if path := self.find(name):
            return path
        raise ModelError(f"{self} lacks {name}. Copy the model's whole folder, or choose another.")

    def json(self, name: str) -> dict[str, Any]:
        """Empty if there is no such file."""
        return read_json(path) if (path := self.find(name)) else {}

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.json(CONFIG)

    @property
    def architecture(self) -> str:
        """The name of its class in `transformers`, if it gives one."""
        names = self.config.get("architectures")
        return str(names[0]) if names and isinstance(names, list) else ""

    @property
    def is_timm(self) -> bool:
        return "pretrained_cfg" in self.config

    @property
    def is_language_model(self) -> bool:
        if self.is_timm or not self.architecture.endswith(("ForCausalLM", "LMHeadModel")):
            return not (self.is_timm or self.architecture) and "vocab_size" in self.config
        # Some embedders keep the class of the language model that they were trained from.
        with suppress(DownloadError, NotCachedError):
            return not self.find(MODULES)
        return True

    @property
    def identity(self) -> object:
        """It changes whenever the model does."""
        if self.remote:
            return self.remote, self.folder.name
        return [(f.relative_to(self.folder).as_posix(), digest_of_file(f)) for f in self.files]

    @property
    def files(self) -> list[Path]:
        """Those of a folder that an import may read. Training leaves checkpoints in it too."""
        inner = (self.folder / "onnx", *self.folder.glob("[0-9]*_*"))
        paths = (path for folder in (self.folder, *inner) for path in folder.glob("*"))
        return sorted(path for path in paths if path.suffix in _MODEL_FILES and path.is_file())

    def _find(self, name: str) -> Path | None:
        if PurePosixPath(name).is_absolute() or ".." in Path(name).parts or ":" in name:
            raise ModelError(f"{self} names the file '{name}', which is outside it.")
        path = self.folder / name
        if os.path.isfile(path):  # noqa: PTH113  Path's would raise for a name that is too long.
            return path
        if not self.remote:
            return None
        # Where Hugging Face's own libraries note the files that a commit lacks.
        absent = self.folder.parents[1] / ".no_exist" / self.folder.name / name
        if not absent.exists():
            with suppress(hub.NoSuchFileError):
                commit = self.folder.name
                return hub.download(self.remote, name, hub.MODEL_REMEDY, self.cached_only, commit)
            with suppress(OSError):
                absent.parent.mkdir(parents=True, exist_ok=True)
                absent.touch()
        return None


def read_json(path: Path, kind: type = dict) -> Any:
    """Empty if there is no such file."""
    if not path.is_file():
        return kind()
    with suppress(ValueError, RecursionError):
        if isinstance(values := json.loads(read_text(path, "model's file")), kind):
            return values
    form = "object" if kind is dict else "list"
    raise ModelError(f"{path} is not a JSON {form}: {why_unreadable(path)}")


def parsed(kind: type[M], values: Mapping[str, Any], where: object) -> M:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        raise ModelError(
            f"{where} has no valid `{first['loc'][0]}`: {first['msg'].lower()}. "
            "Download the model again."
        ) from None


def unsupported(where: object, what: str, remedy: str = "Choose another model.") -> ModelError:
    return ModelError(f"{where} has {what}, which is not supported. {remedy}")


def read_tokenizer(path: Path) -> "Tokenizer":
    from tokenizers import Tokenizer  # It needs an extra.

    text = read_text(path, "tokenizer", _LARGEST_TOKENIZER)
    try:
        tokenizer = Tokenizer.from_str(text)
    except Exception:  # It raises no narrower class.
        raise ModelError(f"{path} is not a tokenizer: {why_unreadable(path)}") from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer
