"""A Keras or TensorFlow model, converted, stored and checked."""

import logging
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ...core.store import Store, scratch_folder
from ...core.values import Slice
from ...errors import MissingExtraError, ModelError
from ..model import Model
from ..onnx_file import read_onnx
from ..tidy import tidy
from .checking import check
from .job import ONNX_FILE, SAMPLE_FILES, Job
from .process import convert_in_process_of_its_own

log = logging.getLogger(__name__)


def import_job(name: str, job: Job, store: Store) -> Slice:
    _require(name, "tensorflow", "keras", "tf_keras", "tf2onnx")
    return _imported(name, partial(convert_in_process_of_its_own, job), store)


def is_keras_model(candidate: object) -> bool:
    """Whoever holds one has imported its Keras, so there is no need to."""
    packages = [sys.modules.get(name) for name in ("keras", "tf_keras")]
    return any(isinstance(candidate, package.Model) for package in packages if package)


def import_keras_model(name: str, model: Any, store: Store) -> Slice:
    """In this process, the only one that has the code of its custom layers."""
    keras = sys.modules.get("keras")
    if keras and isinstance(model, keras.Model) and keras.backend.backend() != "tensorflow":
        raise ModelError(
            f"{name} runs on Keras' {keras.backend.backend()} backend. Set KERAS_BACKEND="
            'tensorflow, or save it with `model.save("model.keras")` and name that file.'
        )
    _require(name, "tensorflow", "tf2onnx")
    from .converting import convert
    from .tracing import trace_keras

    def convert_here(scratch: Path) -> None:
        convert(trace_keras(model), scratch, partial(log.info, "  %s"))

    return _imported(name, convert_here, store)


def _require(name: str, *packages: str) -> None:
    if not all(map(find_spec, packages)):
        raise MissingExtraError(f"Importing {name}", "keras")


def _imported(name: str, convert: Callable[[Path], None], store: Store) -> Slice:
    with scratch_folder(store) as scratch:
        convert(scratch)
        log.info("  checking the conversion")
        whole = tidy(read_onnx(scratch / ONNX_FILE), scratch, store)
        check(Model(name, whole, store), sorted(scratch.glob(SAMPLE_FILES.format("*"))))
    return whole
