"""Fetching a large file into Hugging Face's cache, so that a later run can resume.

The library starts again in each process, which a file of gigabytes on a home line cannot afford.
"""

import errno
import hashlib
import logging
import os
import shutil
import time
from http import HTTPStatus
from pathlib import Path

from huggingface_hub import constants, get_session
from huggingface_hub.utils import WeakFileLock, build_hf_headers, hf_raise_for_status

log = logging.getLogger(__name__)

_REPORT_EVERY_S = 5.0


def fetch_blob(url: str, size: int, blob: Path) -> None:
    """A blob is named after its SHA-256. What an interruption leaves is kept beside it."""
    part = blob.with_suffix(".part")
    blob.parent.mkdir(parents=True, exist_ok=True)
    with WeakFileLock(blob.with_suffix(".lock")):
        if blob.exists():
            return
        if shutil.disk_usage(blob.parent).free < size - _size_of(part):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        while (had := _size_of(part)) < size:
            try:
                _fetch_from(had, url, size, part)
            except Exception:  # A connection that brought something is worth another.
                if _size_of(part) <= had:
                    raise
            if _size_of(part) <= had:
                raise EOFError("the server sends no more of it")
        with part.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if digest != blob.name:
            part.unlink()
            raise ValueError("it arrived damaged")
        part.replace(blob)


def _size_of(part: Path) -> int:
    return part.stat().st_size if part.exists() else 0


def _fetch_from(start: int, url: str, size: int, part: Path) -> None:
    headers = build_hf_headers() | {"Range": f"bytes={start}-", "Accept-Encoding": "identity"}
    timeout, reported = constants.HF_HUB_DOWNLOAD_TIMEOUT, -_REPORT_EVERY_S
    with get_session().stream("GET", url, headers=headers, timeout=timeout) as response:
        hf_raise_for_status(response)
        is_rest = response.status_code == HTTPStatus.PARTIAL_CONTENT
        with part.open("ab" if is_rest else "wb") as file:
            for piece in response.iter_bytes():
                file.write(piece)
                if time.monotonic() - reported >= _REPORT_EVERY_S:
                    log.info("  %d of %d MB", file.tell() // 10**6, size // 10**6)
                    reported = time.monotonic()
