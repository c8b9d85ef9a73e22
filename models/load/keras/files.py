"""Opening Keras files and SavedModel folders."""

import builtins
import re
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import h5py
import numpy as np
import tensorflow as tf
from tensorflow.python.saved_model.loader_impl import parse_saved_model

from ....errors import ModelError
from ..formats import is_hdf5
from .jobs import KerasFile, SavedModel
from .vetting import (
    LOAD_IT_YOURSELF,
    OPS_THAT_REACH_OUTSIDE,
    explained,
    holds_code,
    needs_custom_object,
)

_HOMES_OF_FUNC_LOAD = (
    "keras.src.utils.python_utils",
    "tf_keras.src.utils.generic_utils",
    "tensorflow.python.keras.utils.generic_utils",
)

_UNKNOWN_OBJECT = re.compile(
    r"(?:Unknown [\w ]+:|Could not locate \w+|Could not interpret [\w ]+ identifier:) '?([\w>]+)"
)
_WEIGHTS = "model.weights.h5"


@contextmanager
def refusing_code(path: Path) -> Iterator[None]:
    """Every Keras turns saved bytecode into a function through its `func_load`."""
    refusal, was_asked = holds_code(path, "a lambda"), False

    def refuse(*_: object, **__: object) -> NoReturn:
        nonlocal was_asked
        was_asked = True
        raise refusal

    with ExitStack() as undo:
        for module in map(import_module, _HOMES_OF_FUNC_LOAD):
            undo.callback(setattr, module, "func_load", module.func_load)
            vars(module)["func_load"] = refuse
        try:
            yield
        finally:
            if was_asked:  # Keras wraps what a layer raises in errors of its own.
                raise refusal from None


def load_keras_file(file: KerasFile, scratch: Path) -> Any:
    """Each major version of Keras opens its own files: Keras 3 refuses many of Keras 2."""
    if file.is_keras_2:
        import tf_keras as keras
    else:
        import keras

    if file.trusted:
        # A Lambda's code is saved without its imports. These are the usual ones.
        vars(builtins).update(tf=tf, np=np, keras=keras, K=keras.backend)
    guard = nullcontext() if file.trusted else refusing_code(file.path)
    with guard, explained(f"Keras cannot load {file.path}", LOAD_IT_YOURSELF):
        path = str(_openable(file, scratch))
        try:
            return keras.models.load_model(path, compile=False, safe_mode=not file.trusted)
        except (TypeError, ValueError) as error:
            if unknown := _UNKNOWN_OBJECT.search(str(error)):
                raise _unknown_object(file, unknown[1]) from None
            raise


def _unknown_object(file: KerasFile, name: str) -> ModelError:
    from keras.src.ops import core, image, linalg, math, nn, numpy

    is_operation = any(
        isinstance(vars(module).get(name), type)
        for module in (core, image, linalg, math, nn, numpy)
    )
    if is_operation and not file.is_keras_2 and is_hdf5(file.path):
        return ModelError(
            f"{file.path} uses Keras' operation '{name}', which Keras 3 writes to an .h5 file but "
            'cannot read back. Save the model as .keras: `model.save("model.keras")`.'
        )
    return needs_custom_object(file.path, name)


def load_signature(saved: SavedModel) -> Any:
    """The function that a SavedModel serves."""
    with explained(f"TensorFlow cannot load {saved.folder}", "Copy or export it again."):
        if not saved.trusted:
            _refuse_code(saved.folder)
        model = tf.saved_model.load(str(saved.folder))
    names = list(model.signatures)
    if "serving_default" not in names and len(names) != 1:
        raise ModelError(
            f"{saved.folder} does not say what to run: its signatures are {names}. "
            "Export it with one that is named serving_default."
        )
    signature = model.signatures.get("serving_default", model.signatures[names[0]])
    signature.owner = model  # A function does not keep its variables alive.
    return signature


def _refuse_code(folder: Path) -> None:
    for meta_graph in parse_saved_model(str(folder)).meta_graphs:
        graph = meta_graph.graph_def
        for nodes in (graph.node, *(function.node_def for function in graph.library.function)):
            for node in nodes:
                if OPS_THAT_REACH_OUTSIDE.fullmatch(node.op):
                    raise holds_code(folder, f"the operator {node.op}")


def _openable(file: KerasFile, scratch: Path) -> Path:
    if file.path.is_dir():
        return file.path
    if is_hdf5(file.path):
        # Keras goes by the suffix, and older versions wrote HDF5 under any.
        is_named_so = file.path.suffix in (".h5", ".hdf5")
        return file.path if is_named_so else shutil.copyfile(file.path, scratch / "copy.h5")
    if file.is_keras_2:
        _mend_keras_2_archive(file.path, scratch / "copy.keras")
        return scratch / "copy.keras"
    # From an archive, Keras would read all the weights into memory a second time.
    with zipfile.ZipFile(file.path) as archive:
        archive.extractall(scratch / "unpacked")
    return scratch / "unpacked"


def _mend_keras_2_archive(path: Path, copy: Path) -> None:
    """Its modules now belong to Keras 3, and Windows put backslashes in its weights' paths."""
    weights = copy.with_name(_WEIGHTS)
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(copy, "w") as new:
        new.writestr("metadata.json", old.read("metadata.json"))
        description = old.read("config.json")
        new.writestr(
            "config.json", re.sub(rb'("module": ")(keras\.src\.)', rb"\1tf_\2", description)
        )
        with h5py.File(old.extract(_WEIGHTS, copy.parent), "r+") as file:
            for name in [name for name in file if "\\" in name]:
                _move_into_groups(file, name)
        new.write(weights, _WEIGHTS)


def _move_into_groups(file: Any, name: str) -> None:
    group = file.require_group(name.replace("\\", "/"))
    for member in list(file[name]):
        file.move(f"{name}/{member}", f"{group.name}/{member}")
    del file[name]
