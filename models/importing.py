"""From the `model` and `weights` keys to a Model."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto

from ..cluster.config import Config
from ..engine import EngineError
from ..errors import ModelError, did_you_mean
from ..store import Store, cache_folder, digest_of_file, digest_of_values
from ..values import Slice
from . import builtin
from .caching import cached
from .model import Model
from .onnx_file import data_files, read_onnx
from .tidy import tidy
from .weights import data_file

log = logging.getLogger(__name__)


def import_model(config: Config, store: Store | None = None) -> Model:
    name, weights, origin = config.model, config.weights, config.origin
    store = store or Store(cache_folder("models"))
    try:
        if name in builtin.NAMES:
            return _import_builtin(name, weights or "imagenet", store)
        if weights is not None:
            raise ModelError(f"{name} holds its own weights. Remove `weights`.")
        return _import_onnx(name, _model_file(name), store)
    except ModelError as error:
        raise ModelError(f"{origin.at('model')}{error}") from None
    except OSError as error:
        raise ModelError(f"cannot read {error.filename or name}: {error.strerror}.") from None


def _model_file(name: str) -> Path:
    path = Path(name)
    if not path.exists():
        beside = [str(other) for other in path.parent.glob("*.onnx")]
        raise ModelError(
            f"model '{name}' is no file, and no built-in model ({', '.join(builtin.NAMES)})."
            f"{did_you_mean(name, [*builtin.NAMES, *beside])}"
        )
    return path


def _import_builtin(name: str, weights: str, store: Store) -> Model:
    file = None
    if weights == "random":
        log.warning("%s has RANDOM weights: its labels mean nothing.", name)
    elif weights == "imagenet":
        file = builtin.imagenet_weights(name)
    elif not (file := Path(weights)).is_file():
        raise ModelError(
            f"weights '{weights}' is no file, and neither `imagenet` nor `random`."
            f"{did_you_mean(weights, ['imagenet', 'random'])}"
        )
    identity = (name, file and digest_of_file(file))
    whole = _stored(name, identity, lambda: builtin.build(name, file, store), store.folder, store)
    model = Model(name, whole, store)
    classes = (model.graph.shape(model.graph.outputs[0]) or (None,))[-1]
    return replace(model, labels=builtin.imagenet_labels()) if file and classes == 1000 else model


def _import_onnx(name: str, path: Path, store: Store) -> Model:
    digest = digest_of_file(path)
    beside = cached(store, digest, list[str], lambda _: (), lambda: data_files(read_onnx(path)))
    identity = (digest, [digest_of_file(data_file(path.parent, file)) for file in beside])
    return Model(
        name, _stored(name, identity, lambda: read_onnx(path), path.parent, store), store, path
    )


def _stored(
    name: str, identity: object, read: Callable[[], ModelProto], folder: Path, store: Store
) -> Slice:
    """The model in the store. `identity` changes whenever what `read` would return does."""

    def make() -> Slice:
        log.info("Importing %s", name)
        try:
            return tidy(read(), folder, store)
        except EngineError as error:
            raise ModelError(f"ONNX Runtime cannot run {name}: {error}") from None

    return cached(store, digest_of_values("model", identity), Slice, lambda s: s.files, make)
