"""A table of pictures and their classes, as people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..core.text import read_text
from ..errors import ConfigError
from .labels import INVISIBLE, tidy

_MOST_BYTES = 256 * 2**20
_TOP_ROWS = 50
_FILE_HEADING = re.compile(r"(file|image|img|picture|photo|path|source)(file)?(name|path|id)?s?")
_CLASS_HEADING = re.compile(
    r"(true|ground)?(class|label|truth|category|target|synset|wnid|wordnet)(name|id|index|idx)?s?"
)
_FILE_NAME = re.compile(r".*\.(jpe?g|jfif|png|webp|avif|tiff?|bmp|gif|p[bgpn]m|jp2|np[yz])", re.I)
_SPACED = re.compile(r"(.*?\.\w{3,4}|\S+)\s+(.*)")


class Row(NamedTuple):
    file: str
    name: str
    """Of its class."""


def read_rows(path: Path, is_known: Callable[[str], bool]) -> list[Row]:
    """`is_known` tells the name of a class, and decides between columns of them."""
    text = read_text(path, "truth file", _MOST_BYTES)
    top = "\n".join(text.split("\n", _TOP_ROWS)[:_TOP_ROWS])
    try:
        delimiter = max("\t;,| ", key=lambda mark: _fitness(_split(top, mark), mark))
        rows = _split(text, delimiter)
    except csv.Error as error:
        raise ConfigError(f"{path} is not a CSV file: {error}. Check its quotes.") from None
    header = next((row for row in rows[:_TOP_ROWS] if _is_header(row)), [])
    if header:
        rows = [row for row in rows[rows.index(header) :] if row != header]
    columns = range(max(map(len, rows), default=0))
    rows = [row + [""] * (len(columns) - len(row)) for row in rows]
    named = {column: sum(_is_file(row[column]) for row in rows) for column in columns}
    files = [column for column in columns if named[column]] or _under(header, _FILE_HEADING)
    if not files or not rows:
        raise ConfigError(
            f"{path} names no pictures. Write a line for each, as in `cat.jpg,tabby`, "
            "or head the columns `file` and `class`."
        )
    file = max(files, key=lambda column: named.get(column, 0))
    if not header:  # Titles and headings in other words are told by their lack of a file.
        rows = rows[next(n for n, row in enumerate(rows) if _is_file(row[file])) :]
    others = [column for column in columns if column != file and any(r[column] for r in rows)]
    classes = [column for column in _under(header, _CLASS_HEADING) if column in others]
    if not others:
        raise ConfigError(f"{path} gives no classes. Put one after each picture: `cat.jpg,tabby`.")
    if not classes and len(others) > 1:
        raise ConfigError(
            f"{path} has {len(others)} columns beside the pictures, and none is headed `class`. "
            "Give it a first line such as `file,class`."
        )
    name = max(classes or others, key=lambda column: sum(is_known(r[column]) for r in rows))
    return [Row(row[file], tidy(row[name])) for row in rows if row[file]]


def _split(text: str, delimiter: str) -> list[list[str]]:
    if delimiter == " ":  # As ImageNet's lists are. Names and labels may hold spaces too.
        lines = map(str.strip, text.split("\n"))
        rows = [list(m.groups()) if (m := _SPACED.fullmatch(line)) else [line] for line in lines]
    else:
        rows = list(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True))
    cleaned = ([_cell(cell) for cell in row] for row in rows)
    return [row for row in cleaned if any(row) and not row[0].startswith("# ")]


def _cell(text: str) -> str:
    """Without what spreadsheets add to keep text as text."""
    text = INVISIBLE.sub("", text).strip()
    if quoted := re.fullmatch(r"""="(.*)"|'(.*)'|'(.*)|\u201c(.*)\u201d""", text):
        return quoted[quoted.lastindex or 0]
    return text


def _fitness(rows: list[list[str]], delimiter: str) -> int:
    """How many rows this delimiter parts into a picture and something else."""
    fitting = sum(len(row) > 1 and (_is_header(row) or any(map(_is_file, row))) for row in rows)
    return min(fitting, 1) if delimiter == " " else 2 * fitting


def _is_file(cell: str) -> bool:
    return bool(_FILE_NAME.fullmatch(cell))


def _is_header(row: list[str]) -> bool:
    names_columns = _under(row, _CLASS_HEADING) and sum(map(bool, row)) > 1
    return bool(names_columns) and not any(map(_is_file, row))


def _under(header: list[str], heading: re.Pattern[str]) -> list[int]:
    words = (re.sub("[^a-z]", "", cell.lower()) for cell in header)
    return [column for column, word in enumerate(words) if heading.fullmatch(word)]
