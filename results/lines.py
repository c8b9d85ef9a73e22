"""A result as one line, for a program or for a person."""

import json
import math
from datetime import UTC
from typing import Any

import numpy as np

from ..escapes import printable
from .result import Result
from .scoring import is_numeric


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
    if result.error is None and (result.scoring.inner or not result.has_classes):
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
