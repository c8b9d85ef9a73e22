"""--min-score and --classes: which of a model's findings are wanted."""

import math
from collections.abc import Iterable, Mapping
from numbers import Integral, Real

from ..errors import ConfigError, did_you_mean
from .class_names import ClassNames, UnknownClassError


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
