"""Room for large files that are needed only for a while."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from ..store import Store, StoreError

_ABANDONED_AFTER_S = 24 * 3600


@contextmanager
def scratch_folder(store: Store) -> Iterator[Path]:
    """Inside the cache, since the system's temporary folder is often small, or held in memory."""
    try:
        store.folder.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(store.folder)
        folder = TemporaryDirectory(".scratch", dir=store.folder, ignore_cleanup_errors=True)
    except OSError as error:
        raise StoreError(
            f"cannot write to the cache {store.folder}: {error.strerror}. "
            "Set LAYERLINE_CACHE to another folder."
        ) from None
    with folder as name:
        yield Path(name)


def _remove_abandoned(parent: Path) -> None:
    """What a process that was killed left behind."""
    for folder in parent.glob("*.scratch"):
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > _ABANDONED_AFTER_S:
                shutil.rmtree(folder)
