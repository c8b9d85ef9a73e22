"""FILE.jsonl: one line for each frame."""

import json
from collections.abc import Iterable
from contextlib import suppress

from ..record import as_json
from ..result import Result
from .resume import Earlier, ForeignLineError, Line, could_start_with


class JsonlFormat:
    header = ""

    def __init__(self, top_k: int, *, timings: bool = False) -> None:
        self._timings = timings
        self._top_k = top_k

    def encode(self, result: Result) -> str:
        return as_json(result, self._top_k, timings=self._timings) + "\n"

    def scan(self, lines: Iterable[Line], *, resuming: bool) -> Earlier:
        earlier = Earlier()
        for line in lines:
            match record := _parse(line.text):
                case {"frame": int(frame), "source": str(source), "latency_ms": _} if frame >= 0:
                    earlier = earlier.plus(frame, source, failed="error" in record, size=line.end)
                case _ if record or not _is_torn(line):
                    raise ForeignLineError(line)
        return earlier


def _is_torn(line: Line) -> bool:
    return not line.terminated and could_start_with(line.text, '{"frame": ')


def _parse(text: str) -> dict[str, object]:
    with suppress(ValueError, RecursionError):
        if isinstance(record := json.loads(text), dict):
            return record
    return {}
