"""Telling what a model file is. Its content decides, since suffixes often lie."""

import os
import zipfile
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path, PurePath

import onnx
from google.protobuf.message import DecodeError

from ...errors import ModelError
from . import export_commands
from .hub import repository_of

MODEL_SUFFIXES = (".onnx", ".keras", ".h5", ".hdf5", ".gguf")

_HDF5 = b"\x89HDF\r\n\x1a\n"
_ZIP = b"PK\x03\x04"
_PICKLES = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_KERAS_MEMBERS = frozenset({"config.json", "metadata.json"})
_PROGRAM_MEMBERS = ("/archive_format", "serialized_exported_program.json")


class Format(Enum):
    ONNX = auto()
    KERAS = auto()
    SAVED_MODEL = auto()
    GGUF = auto()
    REPOSITORY = auto()
    """A folder in Hugging Face's layout."""
    TORCH_PROGRAM = auto()


def format_of(path: Path) -> Format:
    """ONNX has no mark of its own, so it is what remains."""
    if path.is_dir():
        if (path / "saved_model.pb").is_file():
            return Format.SAVED_MODEL
        if all((path / name).is_file() for name in _KERAS_MEMBERS):
            return Format.KERAS
        if (path / "config.json").is_file():
            return Format.REPOSITORY
        raise ModelError(
            f"{path} is a folder, but not a SavedModel or a Keras model or one from Hugging "
            "Face: it has no saved_model.pb and no config.json. Name the model's own file or "
            "folder."
        )
    start = _start(path)
    if start.startswith(b"GGUF"):
        return Format.GGUF
    members = _members(path) if start.startswith(_ZIP) else []
    if any(name.endswith(_PROGRAM_MEMBERS) for name in members):
        return Format.TORCH_PROGRAM
    is_keras = start.startswith(_HDF5) or _KERAS_MEMBERS.issubset(members)
    return Format.KERAS if is_keras else Format.ONNX


def names_repository(name: str) -> bool:
    """Whether it is `hf:ORG/REPO`, or such a folder. Nothing is fetched to find out."""
    return bool(repository_of(name)) or _is_local(name, Format.REPOSITORY)


def names_gguf(name: str) -> bool:
    if name.startswith("hf:"):
        return name.endswith(".gguf") and not repository_of(name)
    return _is_local(name, Format.GGUF)


def needs_pytorch(name: str) -> bool:
    """Whether it may, if it is no language model."""
    return names_repository(name) or _is_local(name, Format.TORCH_PROGRAM)


def short_name(model: str) -> str:
    """A built-in name as it is, `VGG16` for `keras:VGG16`, and a file's stem.

    A repository or its folder keeps its whole name, as in `SmolLM2-1.7B`.
    """
    if found := repository_of(model):
        return found[0].partition("/")[2]
    if names_repository(model):
        return Path(os.path.abspath(model)).name  # noqa: PTH100  `resolve` would follow links.
    return PurePath(model.removeprefix("keras:")).stem


def _is_local(name: str, kind: Format) -> bool:
    with suppress(ModelError, OSError):
        return format_of(Path(name)) is kind
    return False


def is_hdf5(path: Path) -> bool:
    """h5py also looks further in, where a .keras archive may happen to hold its weights."""
    return path.is_file() and _start(path).startswith(_HDF5)


def not_a_model(path: Path) -> ModelError:
    kinds = "a GGUF file" if path.suffix == ".gguf" else "an ONNX or Keras model"
    if _start(path)[8:10] == b'{"' and path.suffix == ".safetensors":
        return ModelError(
            f"{path} is not {kinds}: it holds only weights. Name the folder that has it beside "
            "its config.json, or export the whole model to ONNX first."
        )
    if path.name == "config.json":
        return ModelError(f"{path} holds only a model's settings. Name the folder that it is in.")
    return ModelError(f"{path} is not {kinds}: {why_unreadable(path)}")


def why_unreadable(path: Path) -> str:
    start = _start(path)
    if not start:
        return "it is empty. Download or export it again."
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer. Run `git lfs pull` to get the model itself."
    if start.lstrip().lower().startswith((b"<!doctype", b"<html")):
        return "it is a web page. Download the raw file, not the page that shows it."
    if start.startswith(_PICKLES) or zipfile.is_zipfile(path):
        return export_commands.for_checkpoint(path)
    if start[4:8] == b"TFL3":
        return export_commands.for_tflite(path)
    if path.name == "saved_model.pb":
        return "it is one part of a SavedModel. Name the folder that holds it."
    return "it is cut off, damaged or of another kind. Download or export it again."


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(200)


def _members(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except zipfile.BadZipFile:
        return []


def read_onnx(path: Path) -> onnx.ModelProto:
    """The model, without the weights that it keeps in other files."""
    try:
        model = onnx.load_model_from_string(path.read_bytes())
        if model.graph.output:
            return model
    except DecodeError:
        pass
    raise not_a_model(path)
