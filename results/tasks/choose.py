"""Choosing a model's task, and applying --min-score and --classes to it."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Integral, Real

from ...cluster.config import Config
from ...core.values import shape_text
from ...errors import ConfigError, did_you_mean
from ...models.compile.compiler import Compiled
from ...models.shapes import for_one_frame
from ..labels import ClassNames, UnknownClassError
from .base import Task
from .classify import Classify
from .decoders import GridRows, decoder_for
from .detect import Detect
from .detr import detr_task
from .embed import Embed
from .scoring import Scoring

log = logging.getLogger(__name__)

_DETECTORS_MIN_SCORE = 0.25


def _classifier(compiled: Compiled) -> Task:
    return Classify(compiled.scores)


def _detector(compiled: Compiled, unread: str = "") -> Task:
    """`unread` is what the model gives beside its boxes."""
    name, export, graph = compiled.model.name, compiled.model.export, compiled.model.graph
    assert export, "only an export says that it is a detector"
    shape = graph.shape(graph.outputs[0]) or (None, None, None)
    if not (decoder := decoder_for(export, shape, has_more=bool(unread))):
        _warn(
            f"{name} gives {shape_text(shape)}, which is no known layout of boxes for the "
            f"{len(export.names)} classes that it names."
        )
        return _classifier(compiled)
    if unread:
        _warn(f"Of {name}, the boxes are read and the {unread} are not.")
    return Detect(decoder)


def _yolox(compiled: Compiled, config: Config) -> tuple[Task, int | None]:
    """With its count of classes, if the graph says it."""
    picture, graph = compiled.deployment.picture, compiled.model.exact.graph
    assert picture, "a config with `decode` does not compile without one"
    sized = for_one_frame(compiled.model.exact.proto, (picture.height, picture.width))
    shape = sized.shape(graph.outputs[0]) or (1, None, None)
    for strides in ((8, 16, 32), (8, 16, 32, 64)):
        decoder = GridRows(picture.height, picture.width, strides)
        if len(shape) == 3 and decoder.fits((1, shape[1] or len(decoder.cells), shape[2] or 6)):
            return Detect(decoder), shape[2] and shape[2] - 5
    cells = len(GridRows(picture.height, picture.width).cells)
    raise ConfigError(
        f"{config.origin.at('decode')}`decode: yolox` reads [1, {cells}, 5 + classes] at this "
        f"size, but {compiled.model.name} gives {shape_text(shape)}. Remove `decode`."
    )


TASKS: dict[str, Callable[[Compiled], Task]] = {
    "classify": _classifier,
    "detect": _detector,
    "segment": partial(_detector, unread="masks"),
    "pose": partial(_detector, unread="key points"),
    "embed": lambda _: Embed(),
}
"""By the kind that a model's metadata names. Without one, it is tried as a classifier."""

_FAMILIES: dict[str, Callable[[Compiled, Config], tuple[Task, int | None]]] = {
    "yolox": _yolox,
    "detr": detr_task,
}


def scoring_for(compiled: Compiled, config: Config) -> Scoring:
    model = compiled.model
    kind = model.export.task if model.export else model.traits.task or "classify"
    if family := _FAMILIES.get(config.decode or kind):
        task, count = family(compiled, config)
    else:
        if kind not in TASKS:
            _warn(f"{model.name} is of the kind '{kind}', which is not read.")
        task = TASKS.get(kind, _classifier)(compiled)
        count = len(model.export.names) if task.has_boxes and model.export else None
    inner = compiled.deployment.outputs.keys() - model.graph.outputs
    least = _DETECTORS_MIN_SCORE if task.has_boxes else None
    scoring = Scoring(compiled.labels, least, task=task, inner=inner)
    if count and config.labels and (named := max(compiled.labels) + 1) != count:
        log.warning(
            "%s names %d classes, but the model has %d. Is it the right file?",
            *(config.labels, named, count),
        )
    if config.min_score is None and config.classes is None:
        return scoring
    count = count if task.has_boxes else _classifiers_count(compiled)
    if config.min_score is not None:
        ends_with = {compiled.scores, model.last_operator}
        is_share = bool(task.has_boxes or ends_with & {"softmax", "sigmoid"})
        scoring = replace(scoring, min_score=checked_score(config.min_score, is_share=is_share))
    if config.classes is not None:
        scoring = replace(scoring, classes=chosen_classes(config.classes, compiled.labels, count))
    return scoring


def checked_score(score: object, *, is_share: bool) -> float:
    """`is_share` where the model's scores lie from 0 to 1."""
    if isinstance(score, bool) or not isinstance(score, Real) or not math.isfinite(score):
        raise ConfigError(f"--min-score must be a number, such as 0.5, but it is {score!r}.")
    if is_share and not 0 <= float(score) <= 1:
        raise ConfigError(
            f"--min-score is {float(score):g}, but this model's scores lie from 0 to 1. "
            "For 50%, write 0.5."
        )
    return float(score)


def chosen_classes(wanted: object, labels: Mapping[int, str], count: int | None) -> frozenset[int]:
    """From names and numbers. A text may hold several, with commas between."""
    items = wanted if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
    names = ClassNames(labels, {}, count)
    chosen: set[int] = set()
    for item in items:
        if isinstance(item, bool) or not isinstance(item, str | Integral):
            raise ConfigError(f"--classes takes names and numbers, but it has {item!r}.")
        is_label = item in labels.values()  # One may hold commas of its own.
        for name in [str(item)] if is_label else map(str.strip, str(item).split(",")):
            if name:
                chosen |= _classes_named(name, names, labels)
    if not chosen:
        raise ConfigError("--classes names no class. Name some, as in person,car, or leave it out.")
    return frozenset(chosen)


def _classes_named(name: str, names: ClassNames, labels: Mapping[int, str]) -> set[int]:
    if same := {index for index, label in labels.items() if label == name}:
        return same
    try:
        return {names.index_of(name)}
    except UnknownClassError as why:
        known = list(labels.values())
        some = f" They are {', '.join(known[:8])}{', and so on' * (len(known) > 8)}."
        hint = "" if name.isdecimal() or not known else did_you_mean(name, known) or some
        raise ConfigError(f"--classes: '{name}' {why}.{hint}") from None


def _classifiers_count(compiled: Compiled) -> int | None:
    """None if the graph leaves it open."""
    graph = compiled.model.graph
    sizes = [size for size in graph.shape(graph.outputs[0]) or () if size not in (None, 1)]
    if len(graph.outputs) > 1 or len(sizes) > 1 or compiled.model.traits.task == "embed":
        raise ConfigError(
            f"--min-score and --classes choose among classes or boxes, but {compiled.model.name} "
            "is neither a classifier nor a detector whose boxes can be read. Leave them out."
        )
    return sizes[0] if sizes else None


def _warn(caveat: str) -> None:
    log.warning("%s --save-tensors saves the model's outputs as they are.", caveat)
