"""Telling what a model file is. Its content decides, since suffixes often lie."""

import zipfile
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from ...errors import ModelError
from .hub import repository_of

MODEL_SUFFIXES = (".onnx", ".keras", ".h5", ".hdf5", ".gguf")

_HDF5 = b"\x89HDF\r\n\x1a\n"
_ZIP = b"PK\x03\x04"
_PICKLES = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_KERAS_MEMBERS = frozenset({"config.json", "metadata.json"})


class Format(Enum):
    ONNX = auto()
    KERAS = auto()
    SAVED_MODEL = auto()
    LANGUAGE = auto()


def format_of(path: Path) -> Format:
    """ONNX has no mark of its own, so it is what remains."""
    if path.is_dir():
        if (path / "saved_model.pb").is_file():
            return Format.SAVED_MODEL
        if all((path / name).is_file() for name in _KERAS_MEMBERS):
            return Format.KERAS
        if (path / "config.json").is_file():
            return Format.LANGUAGE
        raise ModelError(
            f"{path} is a folder, but not a SavedModel or a Keras model or a language model: it "
            "has no saved_model.pb and no config.json. Name the model's own file or folder."
        )
    start = _start(path)
    if start.startswith(b"GGUF"):
        return Format.LANGUAGE
    is_keras = start.startswith(_HDF5) or (start.startswith(_ZIP) and _has_keras_metadata(path))
    return Format.KERAS if is_keras else Format.ONNX


def names_language_model(name: str) -> bool:
    """Nothing is fetched to find out."""
    if name.startswith("hf:"):
        return bool(repository_of(name)) or name.endswith(".gguf")
    with suppress(ModelError, OSError):
        return format_of(Path(name)) is Format.LANGUAGE
    return False


def is_hdf5(path: Path) -> bool:
    """h5py also looks further in, where a .keras archive may happen to hold its weights."""
    return path.is_file() and _start(path).startswith(_HDF5)


def not_a_model(path: Path) -> ModelError:
    kinds = "a GGUF file" if path.suffix == ".gguf" else "an ONNX or Keras model"
    if _start(path)[8:10] == b'{"' and path.suffix == ".safetensors":
        return ModelError(
            f"{path} is not {kinds}: it holds only weights. Name the folder of a language model, "
            "and export any other whole model to ONNX first."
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
        return "it looks like a PyTorch checkpoint or another archive. Export it to ONNX first."
    if start[4:8] == b"TFL3":
        return "it is a TensorFlow Lite file. Name the model that it was made from."
    if path.name == "saved_model.pb":
        return "it is one part of a SavedModel. Name the folder that holds it."
    return "it is cut off, damaged or of another kind. Download or export it again."


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(200)


def _has_keras_metadata(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return _KERAS_MEMBERS.issubset(archive.namelist())
    except zipfile.BadZipFile:
        return False


def read_onnx(path: Path) -> onnx.ModelProto:
    """The model, without the weights that it keeps in other files."""
    try:
        model = onnx.load_model_from_string(path.read_bytes())
        if model.graph.output:
            return model
    except DecodeError:
        pass
    raise not_a_model(path)
