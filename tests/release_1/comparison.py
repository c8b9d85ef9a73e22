"""Holding what the product does today against what release 1 did."""

import csv
import json
import math
import os

import layerline

from . import RECORDED, VERSION


def assert_kept(name, today, tolerance=1e-4):
    """Dicts and sets may have grown since release 1. All else must be as it was recorded."""
    path = RECORDED / f"{name}.json"
    if os.environ.get("RECORD_RELEASE_1"):
        assert layerline.__version__ == VERSION, "only release 1 may be recorded"
        path.write_text(json.dumps(today, indent=1, default=sorted) + "\n")
    broken = list(_differences(recorded(name), today, name, tolerance))
    assert not broken, "\n".join(["Release 1's users would break:", *broken])


def recorded(name):
    return json.loads((RECORDED / f"{name}.json").read_bytes())


def types_of(value, keys=None):
    """Values that vary from run to run, as their JSON types: all, or those under these keys."""
    if isinstance(value, dict):
        return {k: types_of(v, None if keys and k in keys else keys) for k, v in value.items()}
    if isinstance(value, list):
        return [types_of(item, keys) for item in value]
    if keys is not None or value is None:
        return value
    kinds = {bool: "<boolean>", int | float: "<number>", str: "<string>"}
    return next(name for kind, name in kinds.items() if isinstance(value, kind))


def rows_of(path):
    """Of a CSV file, with numbers as numbers."""

    def cell(text):
        try:
            return float(text)
        except ValueError:
            return text

    with path.open(encoding="utf-8", newline="") as file:
        return [[cell(text) for text in row] for row in csv.reader(file)]


def _differences(then, now, place, tolerance):
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            if key in now:
                yield from _differences(value, now[key], f"{place} > {key}", tolerance)
            else:
                yield f"{place} > {key} is gone"
    elif isinstance(then, list) and isinstance(now, set):
        yield from (f"{place} > {item} is gone" for item in then if item not in now)
    elif isinstance(then, list) and isinstance(now, list | tuple) and len(then) == len(now):
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from _differences(*pair, f"{place}[{index}]", tolerance)
    elif isinstance(then, float) and isinstance(now, float):
        if not math.isclose(then, now, abs_tol=tolerance):
            yield f"{place} was {then}, and is {now}"
    elif then != now:
        yield f"{place} was {then!r}, and is {now!r}"
