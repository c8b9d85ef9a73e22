"""Room for large files that are needed only for a while."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ..store import Store, StoreError


@contextmanager
def scratch_folder(store: Store) -> Iterator[Path]:
    """Inside the cache, since the system's temporary folder is often small, or held in memory."""
    try:
        store.folder.mkdir(parents=True, exist_ok=True)
        folder = TemporaryDirectory(".partial", dir=store.folder, ignore_cleanup_errors=True)
    except OSError as error:
        raise StoreError(
            f"cannot write to the cache {store.folder}: {error.strerror}. "
            "Set LAYERLINE_CACHE to another folder."
        ) from None
    with folder as name:
        yield Path(name)
