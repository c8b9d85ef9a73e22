"""A Keras or TensorFlow model, converted, stored and checked."""

import logging
import sys
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from ....core.store import Store
from ....core.values import Slice
from ....errors import ModelError
from ..check import checked
from ..converter import Framework
from .jobs import Job

log = logging.getLogger(__name__)

_TENSORFLOW = Framework("TensorFlow", "keras", ("tensorflow", "tf2onnx"))
_ENVIRONMENT = {"KERAS_BACKEND": "tensorflow", "TF_USE_LEGACY_KERAS": "0"}


def import_job(name: str, job: Job, store: Store) -> Slice:
    _TENSORFLOW.require(name, "keras", "tf_keras")
    described = TypeAdapter[Job](Job).dump_json(job)
    convert = partial(
        _TENSORFLOW.convert, f"{__package__}.worker", described, environment=_ENVIRONMENT
    )
    return checked(name, _TENSORFLOW, convert, store)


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
    _TENSORFLOW.require(name)
    from .convert import convert
    from .trace import trace_keras

    def convert_here(scratch: Path) -> None:
        convert(trace_keras(model), scratch, partial(log.info, "  %s"))

    return checked(name, _TENSORFLOW, convert_here, store)
