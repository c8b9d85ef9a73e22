"""Stepping in whenever a model calls one of its layers. It works on Keras 2 and 3 alike."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any, TypeAlias

Watcher: TypeAlias = Callable[[Any, Callable[[], Any]], Any]
"""Is given a layer and a function that runs it, and returns the layer's outputs."""


@contextmanager
def watching(model: Any, watcher: Watcher) -> Iterator[None]:
    """The layers of nested models are watched too. All are left as they were found."""
    own_calls = [(layer, vars(layer).get("call")) for layer in layers_within(model)]
    for layer, _ in own_calls:
        vars(layer)["call"] = _watched(layer, watcher)
    try:
        yield
    finally:
        for layer, own_call in own_calls:
            del vars(layer)["call"]
            if own_call:
                vars(layer)["call"] = own_call


def _watched(layer: Any, watcher: Watcher) -> Callable[..., Any]:
    call = layer.call

    @wraps(call)
    def watched(*args: Any, **kwargs: Any) -> Any:
        return watcher(layer, partial(call, *args, **kwargs))

    return watched


def layers_within(model: Any) -> list[Any]:
    found = {}
    waiting = list(model.layers)
    while waiting:
        layer = waiting.pop()
        if hasattr(layer, "call") and id(layer) not in found:
            found[id(layer)] = layer
            waiting += getattr(layer, "layers", ())
    return list(found.values())
