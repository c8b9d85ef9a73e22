"""Reading `.onnx` files."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from ..errors import ModelError
from .weights import all_tensors, location


def read_onnx(path: Path) -> onnx.ModelProto:
    """The model, without the weights that it keeps in other files."""
    data = path.read_bytes()
    try:
        model = onnx.load_model_from_string(data)
        if model.graph.output:
            return model
    except DecodeError:
        pass
    raise ModelError(f"{path} is not an ONNX model: {_what_it_is(data)}")


def data_files(model: onnx.ModelProto) -> list[str]:
    return sorted({name for tensor in all_tensors(model.graph) if (name := location(tensor))})


def _what_it_is(data: bytes) -> str:
    if not data:
        return "it is empty. Download or export it again."
    if data.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer. Run `git lfs pull` to get the model itself."
    if data[:200].lstrip().lower().startswith((b"<!doctype", b"<html")):
        return "it is a web page. Download the raw file, not the page that shows it."
    if data.startswith((b"PK\x03\x04", b"\x80\x02")):
        return "it looks like a PyTorch checkpoint or another archive. Export it to ONNX first."
    return "it is cut off, damaged or of another kind. Download or export it again."
