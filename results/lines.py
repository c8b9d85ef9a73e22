"""A result as one line, for a program or for a person."""

import json
import math
import re
from datetime import UTC
from typing import Any

import numpy as np

from .result import Result
from .scoring import is_numeric

# Controls, line separators, marks that reorder text, and the lone surrogates that stand for the
# undecodable bytes of a file's name.
_UNSAFE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_ESCAPE = re.compile(r"\\u([0-9a-f]{4})")


def printable(text: str) -> str:
    """The text with whatever a terminal would act on written out, in JSON's form: `\\u001b`."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def from_printable(text: str) -> str:
    def restore(match: re.Match[str]) -> str:
        character = chr(int(match[1], 16))
        return character if _UNSAFE.match(character) else match[0]

    return _ESCAPE.sub(restore, text)


def as_record(result: Result, top_k: int) -> dict[str, Any]:
    record: dict[str, Any] = {"frame": result.frame, "source": result.source}
    if result.time is not None:
        time = result.time.astimezone(UTC).isoformat(timespec="milliseconds")
        record["time"] = time.replace("+00:00", "Z")
    record["latency_ms"] = round(result.latency_ms, 1)
    if result.error is not None:
        record["error"] = result.error
    elif result.has_classes:
        record["top"] = [
            {"class": class_id, "label": label, "score": _json_number(score)}
            for class_id, label, score in result.top(top_k)
        ]
    else:
        record["outputs"] = result.shapes
    if names := _not_finite(result):
        record["not_finite"] = names
    return record


def as_json(result: Result, top_k: int, *, ascii_only: bool = False) -> str:
    return printable(json.dumps(as_record(result, top_k), ensure_ascii=ascii_only))


def as_text(result: Result, top_k: int) -> str:
    if result.error is not None:
        outcome = f"error: {' '.join(result.error.split())}"
    elif result.has_classes:
        outcome = ", ".join(f"{label} {score:.3f}" for _, label, score in result.top(top_k))
    else:
        outcome = ", ".join(f"{name} {shape}" for name, shape in result.shapes.items())
    if names := _not_finite(result):
        outcome += f"  (NaN or infinity in {', '.join(names)})"
    return printable(f"{result.frame:>4}  {result.source}  {outcome}")


def _json_number(value: float) -> float | str:
    """Rounded to what float32 holds. JSON has no NaN or infinity, so those become text."""
    return float(f"{value:.7g}") if math.isfinite(value) else json.dumps(value)


def _not_finite(result: Result) -> list[str]:
    return [
        name
        for name, output in result.outputs.items()
        if is_numeric(output) and not np.isfinite(output).all()
    ]
