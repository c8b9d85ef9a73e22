"""A model in another precision. The result is cached by content, so all replicas get the same."""

import logging
import timeit
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field, replace
from typing import Protocol

from onnx import ModelProto

from ...core.store import digest_of_values
from ...core.values import Slice, Tensors
from ..cache import cached, code_digest
from ..graph import Graph
from ..model import Model
from ..normal_form import store_in_normal_form
from ..shapes import for_one_frame
from .calibrate import Frames, calibrate, open_for
from .fold import fold
from .qdq import quantised
from .scheme import Candidates, Scheme, find_candidates
from .sensitivity import harmless
from .widen import has_float16, widen, with_scales_by_channel

log = logging.getLogger(__name__)

_CODE = code_digest("models/precision")
_WORTH_CALIBRATING = 0.05
"""The convolutions' share of the work. A vision transformer's one has less."""
_WORTH_TIMING_MS = 2
_WORTH_A_LOSS = 1.2


class Calibration(Protocol):
    """It is used only if the model needs it, and may raise if it has no frames."""

    def identity(self) -> object:
        """Changes whenever the frames do, and is far quicker to find."""

    def opened(self) -> AbstractContextManager[tuple[Frames, list[str]]]:
        """The frames, and a digest of each."""


@dataclass(frozen=True)
class Lowered:
    whole: Slice
    aliases: dict[str, str] = field(default_factory=dict)
    int8_share: float = 0.0
    calibrated_on: list[str] = field(default_factory=list)


def to_float32(model: Model) -> Lowered:
    def make() -> Lowered:
        return Lowered(store_in_normal_form(_widened(model), model.store.folder, model.store))

    return _once(model, "float32", make) if has_float16(model.graph) else Lowered(model.whole)


def to_int8(
    model: Model, size: tuple[int, int] | None, kept: Sequence[str], calibration: Calibration
) -> Lowered:
    """`size` is that of the pictures, and `kept` the inner tensors that results are to hold."""
    store = model.store
    folded = _once(model, ("folded", kept), lambda: _folded(model, kept))
    source = replace(model, whole=folded.whole)
    key = digest_of_values("candidates", folded.whole.graph, size)
    found = cached(
        store,
        key,
        Candidates,
        lambda _: (),
        lambda: find_candidates(for_one_frame(source.proto, size)),
        _CODE,
    )
    if sum(found.convolutions.values()) < _WORTH_CALIBRATING:
        found = replace(found, convolutions={})
    if not (found.convolutions or found.dense):
        return Lowered(model.whole)
    identity = calibration.identity() if found.convolutions else None
    lowered = _once(source, ("int8", size, identity), lambda: _int8(source, found, calibration))
    return replace(lowered, aliases=folded.aliases)


def int8_share(model: Model, size: tuple[int, int] | None) -> float:
    """About as much of its work as `to_int8` could take. This reads no weight and no frame."""
    if model.is_quantised:
        return 0.0
    found = find_candidates(for_one_frame(model.proto, size))
    return sum(found.convolutions.values()) + sum(found.dense.values())


def _once(model: Model, settings: object, make: Callable[[], Lowered]) -> Lowered:
    key = digest_of_values("lowered", model.whole.graph, settings)
    return cached(model.store, key, Lowered, lambda each: each.whole.files, make, _CODE)


def _widened(model: Model) -> ModelProto:
    proto = ModelProto()
    proto.CopyFrom(model.proto)
    if has_float16(model.graph):
        widen(proto, model.store)
    return proto


def _folded(model: Model, kept: Collection[str]) -> Lowered:
    store = model.store
    whole = store_in_normal_form(with_scales_by_channel(_widened(model)), store.folder, store)
    graph, aliases = fold(replace(model, whole=whole).graph, kept, store)
    return Lowered(_saved(graph, model), aliases)


def _int8(source: Model, found: Candidates, calibration: Calibration) -> Lowered:
    graph, store = source.graph, source.store
    chosen, ranges, digests = set[int](), {}, list[str]()
    if found.convolutions:
        with calibration.opened() as (frames, digests):
            ranges = calibrate(graph, Scheme(graph, found.convolutions).scale_of, frames, store)

            def in_int8(convolutions: Collection[int]) -> Graph:
                return quantised(graph, Scheme(graph, convolutions), (), ranges, store)

            chosen = harmless(graph, found, in_int8, frames, store)
            if chosen:
                lowered = quantised(graph, Scheme(graph, chosen), found.dense, ranges, store)
                _warn_of_little_gain(source, lowered, next(iter(frames())))
    whole = _saved(quantised(graph, Scheme(graph, chosen), found.dense, ranges, store), source)
    share = sum(found.dense.values()) + sum(found.convolutions[index] for index in chosen)
    return Lowered(whole, {}, share, digests)


def _warn_of_little_gain(exact: Model, lowered: Graph, frame: Tensors) -> None:
    """A node's own check is of its processor. This one is of the model."""

    def best_ms(graph: Graph) -> float:
        with closing(open_for(graph, graph.outputs, exact.store)) as engine:
            return 1000 * min(timeit.repeat(lambda: engine.run(frame), number=1, repeat=5))

    before, after = best_ms(exact.graph), best_ms(lowered)
    if _WORTH_TIMING_MS < before < _WORTH_A_LOSS * after:
        log.warning(
            "%s gains little or nothing from int8 on this machine: a frame takes %.1f ms, and "
            "%.1f ms in float32. `layerline plan --min-agreement 0.97 SOURCE` tries your nodes.",
            *(exact.name, after, before),
        )


def _saved(graph: Graph, like: Model) -> Slice:
    proto = graph.extract(range(len(graph.nodes)), graph.inputs, graph.outputs)
    proto.metadata_props.extend(like.proto.metadata_props)
    return store_in_normal_form(proto, like.store.folder, like.store)
