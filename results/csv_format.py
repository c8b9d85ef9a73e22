"""FILE.csv: one row for each of a frame's best classes, or one for a frame that has none."""

import csv
import io
import re
from collections.abc import Iterable
from typing import NamedTuple

from ..escapes import from_printable, printable
from .earlier import Earlier, ForeignLineError, Line, could_start_with
from .lines import as_record
from .result import Result

_COLUMNS = ("source", "frame", "rank", "class", "label", "score", "error")

# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first. Text that has
# apostrophes there already gets one more, so that taking one off always restores it.
_FORMULA = re.compile(r"'*\s*[=+\-@]")


class _Row(NamedTuple):
    source: str
    frame: int
    rank: int
    """From 1, or 0 in a frame without classes."""
    failed: bool


class CsvFormat:
    header = ",".join(_COLUMNS) + "\n"

    def __init__(self, top_k: int) -> None:
        self._top_k = top_k

    def encode(self, result: Result) -> str:
        ranks: list[tuple[object, ...]] = [
            (rank, best["class"], best["label"], best["score"], "")
            for rank, best in enumerate(as_record(result, self._top_k).get("top", ()), 1)
        ]
        error = "" if result.error is None else " ".join(result.error.split()) or "failed"
        rows = ranks or [("", "", "", "", error)]
        return "".join(encode_row(result.source, result.frame, *row) + "\n" for row in rows)

    def scan(self, lines: Iterable[Line], *, resuming: bool) -> Earlier:
        lines = iter(lines)
        header = next(lines, None)
        if header is None or (not header.terminated and self.header.startswith(header.text)):
            return Earlier()
        if header.text != self.header.strip():
            raise ForeignLineError(header)

        earlier = before_last_frame = Earlier(header.end)
        last, torn, usual_ranks = _Row("", -1, 0, False), "", self._top_k
        for line in lines:
            row = _parse(line.text)
            # A row of a class ends with its empty error, so it is whole even without a newline.
            if not line.terminated and not (row and row.rank):
                torn = line.text
                break
            if row is None:
                raise ForeignLineError(line)
            if row.frame != last.frame:
                before_last_frame, usual_ranks = earlier, last.rank or usual_ranks
            earlier = before_last_frame.plus(
                row.frame, row.source, failed=row.failed, size=line.end
            )
            last = row
        return before_last_frame if _is_cut_off(last, torn, usual_ranks, resuming) else earlier


def _is_cut_off(last: _Row, torn: str, usual_ranks: int, resuming: bool) -> bool:
    """Whether the frame of the last whole row had more rows to come."""
    start = encode_row(last.source, last.frame, "")
    if last.rank == 0 or not could_start_with(torn, start):
        return False
    if torn.startswith(start):
        return True
    # Few rows may also come from a smaller --top-k. With no torn row as evidence, only a run that
    # will compute the frame again may drop it.
    return last.rank < usual_ranks and (resuming or bool(torn))


def encode_row(*cells: object) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="").writerow(
        _guard(cell) if isinstance(cell, str) else cell for cell in cells
    )
    return text.getvalue()


def _parse(text: str) -> _Row | None:
    try:
        source, frame, rank, _, _, _, error = next(csv.reader([text], strict=True))
        row = _Row(_unguard(source), int(frame), int(rank or 0), failed=bool(error))
    except (ValueError, csv.Error):
        return None
    return row if row.frame >= 0 else None


def _guard(text: str) -> str:
    text = printable(text)  # This also keeps each row on one line.
    return f"'{text}" if _FORMULA.match(text) else text


def _unguard(cell: str) -> str:
    return from_printable(cell.removeprefix("'") if _FORMULA.match(cell) else cell)
