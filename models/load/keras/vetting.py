"""What a `.keras` or `.h5` file holds, found out before Keras may act on it.

Keras' own `safe_mode` is not enough: Keras 2 ignores it for `.h5` files, and imports whichever
module a `.keras` file names.
"""

import json
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from ....errors import LayerlineError, ModelError
from ..formats import is_hdf5
from .jobs import KerasFile

OPS_THAT_REACH_OUTSIDE = re.compile(r".*PyFunc.*|ReadFile|WriteFile|MatchingFiles|ImmutableConst")
"""TensorFlow's operators that call Python or touch files."""

REBUILD_IT = "Build that part from other layers, or move it out of the model."
LOAD_IT_YOURSELF = (
    "Load it in Python, beside the code that defines it, and pass it as "
    "`layerline.launch(config, model=model)`; or write a SavedModel with `model.export(FOLDER)`."
)

_CLASSES_OF_CODE = ("Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper")
_OWN_MODULE = re.compile(r"builtins|(keras|tf_keras|tensorflow)(\..*)?")
# Keras 2 saves `x + y` as a layer that names a TensorFlow function, which could be any.
_CLASSES_OF_FUNCTIONS = ("TFOpLambda", "SlicingOpLambda")
_PURE_FUNCTION = re.compile(
    r"(compat\.v1\.)?((__operators__|bitwise|image|linalg|math|nn|random|signal)\.)?"
    r"(?!.*(file|func|load|print))\w+"
)


def holds_code(path: Path, what: str) -> ModelError:
    return ModelError(
        f"{path} holds code ({what}), which would run with all your rights. If you trust the file, "
        "pass --trust-model-code (in Python, trust_model_code=True)."
    )


def needs_custom_object(path: Path, name: str) -> ModelError:
    return ModelError(
        f"{path} uses '{name}', a custom layer or function whose code is not in the file. "
        f"{LOAD_IT_YOURSELF}"
    )


@contextmanager
def explained(failure: str, remedy: str) -> Iterator[None]:
    """TensorFlow, Keras and tf2onnx raise errors of every class, with pages of text."""
    try:
        yield
    except LayerlineError:
        raise
    except Exception as error:
        raise ModelError(f"{failure}: {gist(error)}.\n{remedy}") from error


def gist(error: BaseException) -> str:
    """Keras wraps an error once for each layer that it passes. The innermost says what is wrong."""
    text = re.sub(r"\x1b\[\d+m", "", str(error)).rpartition("Exception encountered")[2]
    text = re.sub(r"^( when calling .*|:)", "", text).strip()
    if text.startswith("in user code:"):  # A traceback, which ends in the message.
        text = text.rpartition("\n")[2].strip()
    line, *rest = [line.strip() for line in text.splitlines() if line.strip()] or [""]
    while line.endswith(":") and rest:
        line += f" {rest.pop(0)}"
    return line[:300].rstrip(".: ") or type(error).__name__


def vet(path: Path, trusted: bool) -> KerasFile:
    """Raises ModelError for a file that cannot be loaded, or may not be."""
    try:
        version, description = _read(path)
        description.pop("compile_config", None)  # Losses and metrics are not loaded.
    except (OSError, KeyError, ValueError, AttributeError, zipfile.BadZipFile, zlib.error):
        raise ModelError(
            f"{path} is not a whole Keras model: it is cut off, damaged or of another kind. "
            "Download or save it again."
        ) from None
    waiting = [description]
    while waiting:
        item = waiting.pop()
        if isinstance(item, list):
            waiting += item
        elif isinstance(item, dict) and (code := _code_in(item)):
            if not trusted:
                raise holds_code(path, code)
        elif isinstance(item, dict):
            if "class_name" in item and not _OWN_MODULE.fullmatch(
                str(item.get("module") or "keras")
            ):
                is_function = item["class_name"] == "function"
                raise needs_custom_object(
                    path, item.get("config" if is_function else "class_name", "")
                )
            waiting += item.values()
    return KerasFile(path, is_keras_2=version.startswith(("1.", "2.")), trusted=trusted)


def _read(path: Path) -> tuple[str, Any]:
    """The version of Keras that saved it, and the description of its layers."""
    if path.is_dir():
        return _read_members(lambda name: (path / name).read_bytes())
    if is_hdf5(path):
        return _read_hdf5(path)
    with zipfile.ZipFile(path) as archive:
        return _read_members(archive.read)


def _read_hdf5(path: Path) -> tuple[str, Any]:
    with h5py.File(path) as file:
        if "model_config" not in file.attrs:
            raise ModelError(
                f"{path} holds only weights, and not the layers that they belong to. Save the "
                'whole model with `model.save("model.keras")`; or, for vgg16, alexnet and '
                "keras:NAME, give that name as `model` and this file as `weights`."
            )
        version = file.attrs.get("keras_version", "2.")
        version = version.decode() if isinstance(version, bytes) else str(version)
        return version, json.loads(file.attrs["model_config"])


def _read_members(read: Callable[[str], bytes]) -> tuple[str, Any]:
    version = json.loads(read("metadata.json"))["keras_version"]
    return str(version), json.loads(read("config.json"))


def _code_in(item: dict[str, Any]) -> str | None:
    kind, settings = item.get("class_name"), item.get("config")
    settings = settings if isinstance(settings, dict) else {}
    if kind in _CLASSES_OF_CODE:
        return f"the {kind} layer '{settings['name']}'" if "name" in settings else "a lambda"
    for key, value in item.items():
        if key.endswith("_type") and value == "lambda":
            return f"a lambda as {key.removesuffix('_type')}"
    function = str(settings.get("function"))
    if kind in _CLASSES_OF_FUNCTIONS and not _PURE_FUNCTION.fullmatch(function):
        return f"a call of tf.{function}"
    operator = settings["node_def"].get("op") if isinstance(settings.get("node_def"), dict) else ""
    return f"the operator {operator}" if OPS_THAT_REACH_OUTSIDE.fullmatch(str(operator)) else None
