"""Reading `.onnx` files."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from .formats import not_a_model
from .weights import all_tensors, location


def read_onnx(path: Path) -> onnx.ModelProto:
    """The model, without the weights that it keeps in other files."""
    try:
        model = onnx.load_model_from_string(path.read_bytes())
        if model.graph.output:
            return model
    except DecodeError:
        pass
    raise not_a_model(path)


def data_files(model: onnx.ModelProto) -> list[str]:
    return sorted({name for tensor in all_tensors(model.graph) if (name := location(tensor))})
