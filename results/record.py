"""A result as one line, for a program or for a person."""

import json
import math
from datetime import UTC, datetime
from typing import Any

import numpy as np

from ..core.text import printable
from ..core.values import Hop
from .result import Result
from .tasks.scoring import Detection, is_numeric


def as_record(result: Result, top_k: int) -> dict[str, Any]:
    record: dict[str, Any] = {"frame": result.frame, "source": result.source}
    if result.time is not None:
        record["time"] = time_text(result.time)
    record["latency_ms"] = round(result.latency_ms, 1)
    if result.error is not None:
        record["error"] = result.error
    elif result.has_classes:
        record["top"] = [
            {"class": class_id, "label": label, "score": _json_number(score)}
            for class_id, label, score in result.top(top_k)
        ]
    elif result.has_detections:
        record["detections"] = [
            {
                "class": class_id,
                "label": label,
                "score": _json_number(score),
                "box": [round(side, 1) for side in box],
            }
            for class_id, label, score, box in result.detections
        ]
    is_read = result.has_classes or result.has_detections
    if result.error is None and (result.scoring.inner or not is_read):
        record["outputs"] = result.shapes
    if names := _not_finite(result):
        record["not_finite"] = names
    return record


def as_json(result: Result, top_k: int, *, ascii_only: bool = False, timings: bool = False) -> str:
    record = as_record(result, top_k)
    if timings and _is_timed(result):
        record["hops"] = [hop_record(hop) for hop in result.hops]
        record["return_ms"] = round(result.return_ms, 2)
    return printable(json.dumps(record, ensure_ascii=ascii_only))


def time_text(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def hop_record(hop: Hop) -> dict[str, Any]:
    return {
        "role": hop.role,
        "node": hop.address,
        **{f"{step}_ms": round(ms, 2) for step, ms in steps(hop).items()},
        "batch": hop.batch,
        "bytes_out": hop.bytes_out,
    }


def steps(hop: Hop) -> dict[str, float]:
    return {
        "transfer": hop.transfer_ms,
        "queue": hop.queue_ms,
        "codec": hop.codec_ms,
        "compute": hop.compute_ms,
    }


def as_text(result: Result, top_k: int, *, timings: bool = False) -> str:
    if result.error is not None:
        outcome = f"error: {' '.join(result.error.split())}"
    elif result.has_classes:
        outcome = ", ".join(f"{label} {score:.3f}" for _, label, score in result.top(top_k))
        outcome = outcome or "nothing"
    elif result.has_detections:
        outcome = _boxes_as_text(result.detections, top_k)
    else:
        outcome = ", ".join(f"{name} {shape}" for name, shape in result.shapes.items())
    if names := _not_finite(result):
        outcome += f"  (NaN or infinity in {', '.join(names)})"
    lines = [f"{result.frame:>4}  {result.source}  {outcome}"]
    if timings and _is_timed(result):
        lines += [f"      {line}" for line in _timing_lines(result)]
    return "\n".join(map(printable, lines))


def _boxes_as_text(detections: list[Detection], most: int) -> str:
    shown = [
        f"{label} {score:.2f} [{' '.join(f'{side:.0f}' for side in box)}]"
        for _, label, score, box in detections[:most]
    ]
    more = [f"and {len(detections) - most} more"] if len(detections) > most else []
    return ", ".join(shown + more) or "nothing"


def _is_timed(result: Result) -> bool:
    return result.error is None and bool(result.hops)


def _timing_lines(result: Result) -> list[str]:
    rows = [
        (
            f"{hop.role} at {hop.address}",
            "  ".join(f"{step} {ms:6.1f}" for step, ms in steps(hop).items())
            + (f" ms, in a batch of {hop.batch}" if hop.batch > 1 else " ms"),
        )
        for hop in result.hops
    ]
    rows.append(
        ("way back", f"transfer {result.return_ms:6.1f}  in all {result.latency_ms:.1f} ms")
    )
    width = max(len(place) for place, _ in rows)
    return [f"{place:<{width}}  {times}" for place, times in rows]


def _json_number(value: float) -> float | str:
    """Rounded to what float32 holds. JSON has no NaN or infinity, so those become text."""
    return float(f"{value:.7g}") if math.isfinite(value) else json.dumps(value)


def _not_finite(result: Result) -> list[str]:
    return [
        name
        for name, output in result.outputs.items()
        if is_numeric(output) and not np.isfinite(output).all()
    ]
