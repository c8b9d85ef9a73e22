"""How a pipeline's results are to be read."""

import logging
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import NamedTuple

from ...cluster.config import Config
from ...core.values import shape_text
from ...errors import ConfigError, did_you_mean
from ...models.compile.compiler import Compiled
from ...models.model import Model
from ..labels import ClassNames, UnknownClassError
from .detect import AnchorColumns, Decoder, ObjectRows
from .scoring import Scoring

_BESIDE_BOXES = {"detect": "", "segment": "masks", "pose": "key points"}
_RAW = "--save-tensors saves the model's outputs as they are."

log = logging.getLogger(__name__)

_DETECTORS_MIN_SCORE = 0.25


class Task(NamedTuple):
    decoder: Decoder | None = None
    caveat: str = ""
    """What a user might expect of this model, and will not get."""


def task_of(model: Model) -> Task:
    export, graph = model.export, model.graph
    if export is None or export.task == "classify":
        return Task()
    if export.task not in _BESIDE_BOXES:
        return Task(
            caveat=f"{model.name} is of the kind '{export.task}', which is not read. {_RAW}"
        )
    more = _BESIDE_BOXES[export.task]
    shape = graph.shape(graph.outputs[0]) or (None, None, None)
    decoder: Decoder
    # Older exports do not say that they suppress, but no picture has as few as six anchors.
    if export.is_suppressed or shape[2:] == (6,):
        decoder, size = ObjectRows(bool(more)), shape[2:3]
    else:
        decoder, size = AnchorColumns(len(export.names), bool(more)), shape[1:2]
    is_open = len(shape) == 3 and size == (None,)  # Then each frame's output tells.
    if not export.names or not (is_open or decoder.fits((1, *(n or 1 for n in shape[1:])))):
        shown = shape_text(shape)
        return Task(
            caveat=f"{model.name} gives {shown}, which is no known layout of boxes for the "
            f"{len(export.names)} classes that it names. {_RAW}"
        )
    caveat = f"Of {model.name}, the boxes are read and the {more} are not. {_RAW}" if more else ""
    return Task(decoder, caveat)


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


def scoring_for(compiled: Compiled, config: Config) -> Scoring:
    model = compiled.model
    inner = compiled.deployment.outputs.keys() - model.graph.outputs
    decoder, caveat = task_of(model)
    if caveat:
        log.warning("%s", caveat)
    least = _DETECTORS_MIN_SCORE if decoder else None
    scoring = Scoring(compiled.scores, compiled.labels, inner, decoder, least)
    count = len(model.export.names) if decoder and model.export else None
    if count and config.labels and (named := max(compiled.labels) + 1) != count:
        log.warning(
            "%s names %d classes, but the model has %d. Is it the right file?",
            *(config.labels, named, count),
        )
    if config.min_score is None and config.classes is None:
        return scoring
    count = count or _classifiers_count(compiled)
    if config.min_score is not None:
        is_share = bool(decoder or {config.scores, model.last_operator} & {"softmax", "sigmoid"})
        scoring = replace(scoring, min_score=checked_score(config.min_score, is_share=is_share))
    if config.classes is not None:
        scoring = replace(scoring, classes=chosen_classes(config.classes, compiled.labels, count))
    return scoring


def _classifiers_count(compiled: Compiled) -> int | None:
    """None if the graph leaves it open."""
    graph = compiled.model.graph
    sizes = [size for size in graph.shape(graph.outputs[0]) or () if size not in (None, 1)]
    if len(graph.outputs) > 1 or len(sizes) > 1:
        raise ConfigError(
            f"--min-score and --classes choose among classes or boxes, but {compiled.model.name} "
            "is neither a classifier nor a detector whose boxes can be read. Leave them out."
        )
    return sizes[0] if sizes else None
