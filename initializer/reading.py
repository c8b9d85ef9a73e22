"""How a pipeline's results are to be read."""

import logging
from dataclasses import replace

from ..cluster.config import Config
from ..errors import ConfigError
from ..models.compile.compiler import Compiled
from ..results.scoring import Scoring
from ..results.selection import checked_score, chosen_classes
from ..results.tasks import task_of

log = logging.getLogger(__name__)

_DETECTORS_MIN_SCORE = 0.25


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
