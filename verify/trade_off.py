"""What each cut and codec costs in bytes and in accuracy, as a CSV file and a plot."""

import os
from collections.abc import Sequence
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import NamedTuple

from ..cluster.paths import locate
from ..errors import ConfigError
from ..results.sinks.checks import check_new_file, explaining_failure
from ..results.sinks.csv import encode_row

UNCUT = "uncut"


class Outcome(NamedTuple):
    """A row of the table. Shares run from 0 to 1, and None is what was not measured."""

    cut: str
    compress: str
    frames: int
    raw_bytes: int | None = None
    sent_bytes: int | None = None
    """Between nodes, for one frame."""
    same_top_class: float | None = None
    relative_error: float | None = None
    scored: int | None = None
    top1: float | None = None
    top5: float | None = None
    same_boxes: float | None = None
    """The share of frames, as `same_top_class` is."""
    boxes_found: float | None = None
    agreement_low: float | None = None
    agreement_high: float | None = None
    """The 95% confidence interval of `same_top_class` or `same_boxes`."""


class TradeOffFiles:
    def __init__(self, output: Path | None, *, overwrite: bool) -> None:
        """Checks now, before the long run. With no name given, it takes a free one."""
        self._overwrite = overwrite
        try:
            self.table = locate(output, Path()) if output else _default_name(overwrite)
            self.plot = self.table.with_suffix(".png") if find_spec("matplotlib") else None
            check_new_file("--output", self.table, ".csv", overwrite=overwrite)
            if self.plot:
                check_new_file("--output", self.plot, ".png", overwrite=overwrite)
        except (OSError, ValueError) as error:
            raise ConfigError(f"--output cannot be '{output}': {error}. Name a file.") from None

    def write(self, outcomes: Sequence[Outcome], model: str) -> list[Path]:
        rows = [Outcome._fields, *([*map(_cell, outcome)] for outcome in outcomes)]
        text = "".join(encode_row(*row) + "\n" for row in rows)
        # Without the mark, Excel reads other than ASCII in a local code page.
        self._save(self.table, text.encode("ascii" if text.isascii() else "utf-8-sig"))
        if not self.plot:
            return [self.table]
        from .plot import as_png

        self._save(self.plot, as_png(outcomes, model))
        return [self.table, self.plot]

    def _save(self, path: Path, data: bytes) -> None:
        with explaining_failure(str(path)), path.open("wb" if self._overwrite else "xb") as file:
            file.write(data)


def _cell(value: object) -> object:
    if isinstance(value, float):
        return float(f"{value:.5g}")
    # A layer named 1.10 or 3-4 would turn into a number or a date.
    is_numeral = isinstance(value, str) and value[:1].isdigit()
    return f"'{value}" if is_numeral else value


def _default_name(overwrite: bool) -> Path:
    stems = (f"verify-{number}" if number > 1 else "verify" for number in count(1))
    return next(
        Path(f"{stem}.csv")
        for stem in stems
        if overwrite or not any(os.path.lexists(stem + suffix) for suffix in (".csv", ".png"))
    )
