"""`launch` and `connect`: the blocking face of a Pipeline."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Self, TypeAlias

from .cluster.config import Config
from .cluster.load import load_config
from .deploy.opening import open_pipeline
from .errors import ConfigError, FrameError
from .initializer import loop
from .initializer.ordering import in_order
from .initializer.pipeline import Pipeline
from .initializer.waiting import result_of
from .results.result import Result
from .sources.items import as_frame

PathLike: TypeAlias = str | os.PathLike[str]


class Cluster:
    """A model that runs on nodes. Any thread may use it; close it, or use it in a `with`.

    A frame is a path, a PIL image, an HxWx3 uint8 array (red first), or a dict of the model's own
    inputs. It is copied at once, so its buffer may be used again.
    """

    def __init__(self, pipeline: Pipeline, resources: ExitStack) -> None:
        """Use `launch` or `connect`."""
        self._pipeline = pipeline
        self._resources = resources
        self._places = threading.Semaphore(pipeline.places)

    def infer(self, frame: object) -> Result:
        """Raises FrameError if this frame fails, and ClusterError if the cluster does."""
        return result_of(self.submit(frame))

    def submit(self, frame: object) -> Future[Result]:
        """`infer`, without waiting for the result. Waits for room if many are unfinished."""
        checked: Future[Result] = Future()
        checked.set_running_or_notify_cancel()

        def finish(done: Future[Result]) -> None:
            self._places.release()
            if error := done.exception():
                checked.set_exception(error)
            elif (result := done.result()).error is not None:
                checked.set_exception(FrameError(f"{result.source}: {result.error}"))
            else:
                checked.set_result(result)

        copy = as_frame(frame)
        self._places.acquire()
        self._pipeline.submit(copy).add_done_callback(finish)
        return checked

    def map(self, frames: Iterable[object]) -> Iterator[Result]:
        """A result for each frame, in order, with several in flight.

        A frame that fails gives a Result with an `error`, and the rest go on. `frames` is read
        ahead, on another thread.
        """
        if isinstance(frames, str | os.PathLike | Mapping):
            raise ConfigError("map() takes several frames, such as a list. For one, use infer().")
        pipeline = self._pipeline
        return in_order(map(as_frame, frames), pipeline.submit, lambda: pipeline.places)

    def stats(self) -> dict[str, Any]:
        """The figures so far, as `--stats` writes them."""
        return loop.run(self._pipeline.stats()).as_record()

    def close(self) -> None:
        """Frames that are unfinished fail. Nodes that `launch` started are stopped."""
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def launch(
    config: PathLike | Mapping[str, Any] = "cluster.yaml",
    *,
    model: object = None,
    weights: PathLike | None = None,
    key: PathLike | None = None,
    insecure: bool = False,
    window: int | None = None,
    wait: float | None = None,
    trust_model_code: bool = False,
    ray: str | None = None,
) -> Cluster:
    """Start the config's nodes that belong on this host, and connect to all of its nodes.

    The keywords are the command line's options of the same names. `model` may also be a
    `keras.Model` or an `onnx.ModelProto`. With `ray`, the nodes start on that Ray cluster.
    """
    loaded = _load(config, model, weights, key, insecure, trust_model_code)
    return _open(loaded, window, wait, start_nodes=True, ray=ray)


def connect(
    config: PathLike | Mapping[str, Any] = "cluster.yaml",
    *,
    model: object = None,
    weights: PathLike | None = None,
    key: PathLike | None = None,
    insecure: bool = False,
    window: int | None = None,
    wait: float | None = None,
    trust_model_code: bool = False,
) -> Cluster:
    """Like `launch`, for nodes that are started some other way."""
    loaded = _load(config, model, weights, key, insecure, trust_model_code)
    return _open(loaded, window, wait, start_nodes=False)


def _load(
    source: PathLike | Mapping[str, Any],
    model: object,
    weights: PathLike | None,
    key: PathLike | None,
    insecure: bool,
    trust_model_code: bool,
) -> Config:
    name, held = None, None
    if isinstance(model, str | os.PathLike):
        name = os.fspath(model)
    elif model is not None:
        name, held = "model", model
    weights = None if weights is None else os.fspath(weights)
    config = load_config(source, model=name, weights=weights, key=key, insecure=insecure)
    if held is not None:
        config = replace(config, model="the model", model_object=held)
    return replace(config, trust_model_code=trust_model_code)


def _open(
    config: Config,
    window: int | None,
    wait: float | None,
    *,
    start_nodes: bool,
    ray: str | None = None,
) -> Cluster:
    if window is not None and window < 1:
        raise ConfigError(f"window must be 1 or more, but it is {window}.")
    with ExitStack() as resources:
        pipeline = open_pipeline(
            resources, config, start_nodes=start_nodes, ray=ray, window=window, wait=wait
        )
        return Cluster(pipeline, resources.pop_all())
