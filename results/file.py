"""An output file, which is left as it is until there is a result to put in it."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from ..errors import ConfigError
from .csv_format import CsvFormat
from .earlier import Earlier, ForeignLineError, Line, lines_of
from .jsonl_format import JsonlFormat
from .result import Result
from .writing import Existing, already_used, explaining_failure, require_writable


class Format(Protocol):
    header: str

    def encode(self, result: Result) -> str: ...

    def scan(self, lines: Iterable[Line], *, resuming: bool) -> Earlier: ...


_FORMATS = (".jsonl", ".csv")


class ResultFile:
    def __init__(self, path: Path, top_k: int, existing: Existing, *, timings: bool) -> None:
        _check_name(path)
        require_writable(path if path.exists() else path.parent)
        self._path = path
        self._format = _format_of(path, top_k, timings)
        self._file: io.FileIO | None = None
        self.earlier = self._read_earlier(existing)

    def write(self, result: Result) -> None:
        text = self._format.encode(result)
        with explaining_failure(self._path):
            if self._file is None:
                text = self._prepare() + text
                # Unbuffered, so that a frame is out at once and closing has nothing left to fail.
                self._file = self._path.open("ab", buffering=0)
            data = text.encode()
            while data:
                data = data[self._file.write(data) :]

    def close(self) -> None:
        if self._file is not None:
            with explaining_failure(self._path):
                self._file.close()

    def _read_earlier(self, existing: Existing) -> Earlier:
        if existing == "overwrite" or not self._path.is_file():
            return Earlier()
        with self._path.open("rb") as file:
            if existing == "refuse":
                if any(line.text != self._format.header.strip() for line in lines_of(file)):
                    raise already_used(self._path)
                return Earlier()
            try:
                return self._format.scan(lines_of(file), resuming=existing == "resume")
            except ForeignLineError as line:
                raise ConfigError(
                    f"{self._path}:{line.number}: this line is not from Layerline, so --{existing} "
                    "cannot continue the file. Name another, or replace it with --overwrite."
                ) from None

    def _prepare(self) -> str:
        """Cut off what is not kept, and return the text that must come before the next frame."""
        size = self.earlier.size
        if size == 0:
            if self._path.is_file():  # A named pipe has nothing to cut.
                self._path.write_bytes(b"")
            return self._format.header
        with self._path.open("r+b") as file:
            file.truncate(size)
            file.seek(size - 1)
            return "" if file.read(1) == b"\n" else "\n"


def _format_of(path: Path, top_k: int, timings: bool) -> Format:
    if path.suffix.lower() == ".jsonl":
        return JsonlFormat(top_k, timings=timings)
    if timings:
        raise ConfigError(
            f"--timings does not fit in '{path}', whose rows are classes and not hops. "
            f"Use --output {path.with_suffix('.jsonl')}, or --trace FILE.json beside the CSV."
        )
    return CsvFormat(top_k)


def _check_name(path: Path) -> None:
    if path.is_dir():
        raise ConfigError(f"--output '{path}' is a folder. Name a file: {path / 'results.jsonl'}")
    if path.suffix.lower() not in _FORMATS:
        raise ConfigError(
            f"--output '{path}' must end in {' or '.join(_FORMATS)}, which chooses the format. "
            "`--output -` writes JSON lines to standard output."
        )
    if not path.parent.is_dir():
        raise ConfigError(
            f"--output '{path}' is in the folder '{path.parent}', which does not exist. "
            "Create it first."
        )
