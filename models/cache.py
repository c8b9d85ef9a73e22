"""Doing slow work once, for as long as the code that does it stays the same."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np
import onnx
import onnxruntime
from pydantic import TypeAdapter, ValidationError

from ..core.store import Store, digest_of_values
from ..core.values import Digest
from ..errors import LayerlineError

T = TypeVar("T")

_PACKAGE = Path(__file__).resolve().parents[1]
# Relative imports are all that this code uses. Parsing the files would take far longer.
_IMPORT = re.compile(r"^ *from (\.+)([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
# Not TensorFlow's version: a conversion is checked against its answers, and is used without it.
_LIBRARIES = [library.__version__ for library in (np, onnx, onnxruntime)]


class NotCachedError(LayerlineError):
    """Only what is cached may be used, and this would have to be downloaded or made."""


class CachedOnlyStore(Store):
    """With this, `cached` raises NotCachedError in place of doing the work."""


def code_digest(*folders: str) -> Digest:
    """Of the source in these folders of the package, all that it imports, and the libraries.

    Call it on import, as an upgrade may replace the files under a process that runs the old code.
    """
    sources: dict[str, str] = {}
    roots = [(_PACKAGE / folder).resolve(strict=True) for folder in folders]
    waiting = [path for root in roots for path in root.rglob("*.py")]
    while waiting:
        path = waiting.pop()
        name = path.relative_to(_PACKAGE).as_posix()
        if name not in sources and path.is_file():
            sources[name] = path.read_text("utf-8")
            for dots, module, names in _IMPORT.findall(sources[name]):
                base = path.parents[len(dots) - 1].joinpath(*module.split("."))
                inner = ["__init__", *re.findall(r"\w+", names)] if base.is_dir() else []
                waiting += [base / f"{each}.py" for each in inner] or [base.with_suffix(".py")]
    return digest_of_values(sorted(sources.items()), _LIBRARIES)


_COMPILER = code_digest("models/compile")


def cached(
    store: Store,
    key: Digest,
    kind: type[T],
    files: Callable[[T], Iterable[Digest]],
    make: Callable[[], T],
    code: Digest = _COMPILER,
) -> T:
    """What `make` returned for this key, unless its `code` has changed or its `files` gone bad."""
    adapter, key = TypeAdapter(kind), digest_of_values(key, code)
    with suppress(ValidationError):
        earlier = adapter.validate_json(store.note(key) or b"")
        if not store.lacking(files(earlier)):
            return earlier
    if isinstance(store, CachedOnlyStore):
        raise NotCachedError
    value = make()
    store.write_note(key, adapter.dump_json(value))
    return value
