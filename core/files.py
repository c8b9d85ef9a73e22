"""Writing a file so that it appears whole or not at all, and saying why it cannot be written."""

import filecmp
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ..errors import ConfigError, LayerlineError

PARTIAL_SUFFIX = ".partial"


@contextmanager
def write_atomically(path: Path, mode: int = 0o666, *, shared: bool = False) -> Iterator[BinaryIO]:
    """Yields a hidden file that replaces `path` if the block succeeds. The umask limits `mode`.

    It is named after `path`, so the next write removes one that a killed process left. If the
    path is `shared` with other writers, its name is random instead.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(8).hex() if shared else path.name}{PARTIAL_SUFFIX}")
    partial.unlink(missing_ok=True)
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
        try:
            partial.replace(path)
        except PermissionError:
            # On Windows, another process that got there first may have the file open.
            if not (path.is_file() and filecmp.cmp(path, partial, shallow=False)):
                raise
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def explaining_failed_write(
    what: object, remedy: str = "name another place", kind: type[LayerlineError] = ConfigError
) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        inner = f"{error.filename}: " if error.filename and str(error.filename) != str(what) else ""
        raise kind(
            f"cannot write {what}: {inner}{error.strerror}. Mend that, or {remedy}."
        ) from None
