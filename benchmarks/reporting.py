"""A benchmark's closing table."""

import os
import platform
from collections.abc import Sequence
from importlib.metadata import version
from typing import NamedTuple

from layerline.cli.tables import table


class Row(NamedTuple):
    what: str
    figure: str
    bar: str = ""
    holds: bool = True


def machine() -> str:
    return (
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python "
        f"{platform.python_version()}, ONNX Runtime {version('onnxruntime')}, "
        f"grpcio {version('grpcio')}"
    )


def report(rows: Sequence[Row]) -> int:
    """Returns the exit status."""
    print(f"{machine()}\n")
    cells = [(row.what, row.figure, row.bar + ("" if row.holds else ": MISSED")) for row in rows]
    print(table(("Measure", ">Figure", "Bar"), cells))
    return int(not all(row.holds for row in rows))
