"""Fetching a published file over HTTP, once."""

import hashlib
import logging
import urllib.request
from http.client import HTTPException
from pathlib import Path

from ...core.store import Store, cache_folder, scratch_folder
from ...errors import DownloadError
from ..cache import NotCachedError

log = logging.getLogger(__name__)

_TIMEOUT_S = 30
_PIECE_BYTES = 1024 * 1024
_PIECES_PER_REPORT = 100


def download(url: str, md5: str, remedy: str, cached_only: bool) -> Path:
    """MD5 is the checksum that Keras publishes. It finds damage; HTTPS vouches for the source."""
    path = cache_folder("downloads") / url.rpartition("/")[2]
    if path.is_file():
        return path
    if cached_only:
        raise NotCachedError
    log.info("Downloading %s", url)
    with scratch_folder(Store(path.parent)) as scratch:
        try:
            is_intact = _fetch(url, scratch / path.name) == md5
            cause = "it arrived cut off or damaged"
        except (OSError, HTTPException) as error:
            is_intact, cause = False, str(getattr(error, "reason", error))
        if not is_intact:
            raise DownloadError(f"cannot download {url}: {cause}.\nCheck the network, or {remedy}.")
        return (scratch / path.name).replace(path)


def _fetch(url: str, path: Path) -> str:
    checksum = hashlib.md5(usedforsecurity=False)
    with urllib.request.urlopen(url, timeout=_TIMEOUT_S) as response, path.open("wb") as file:
        for count, piece in enumerate(iter(lambda: response.read(_PIECE_BYTES), b""), 1):
            checksum.update(piece)
            file.write(piece)
            if count % _PIECES_PER_REPORT == 0:
                log.info("  %d MB so far", file.tell() // 10**6)
    return checksum.hexdigest()
