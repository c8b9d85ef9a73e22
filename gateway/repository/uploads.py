"""Adding files to the models folder, and removing them."""

import asyncio
import filecmp
import os
import shutil
import uuid
from http import HTTPStatus
from pathlib import Path

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from ..bodies import pieces, stated_size, too_large
from ..errors import RefusalError, bad_request, overloaded
from .folder import Folder

MAX_FILE_BYTES = 4 * 10**9

_KEPT_FREE_BYTES = 200 * 10**6
_MAX_AT_ONCE = 4


class Uploads:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._sizes: dict[Path, int] = {}

    async def put(self, request: Request) -> Response:
        """A file appears only once it is whole, and never in the place of another."""
        path, size = self._folder.place_for(request.path_params["name"]), stated_size(request)
        if not size or "content-encoding" in request.headers:
            raise bad_request("send the file as it is, with its length, as `curl -T FILE` does.")
        if size > MAX_FILE_BYTES:
            raise too_large(MAX_FILE_BYTES, "Copy it into the folder by other means.")
        if len(self._sizes) >= _MAX_AT_ONCE:
            raise overloaded(f"{_MAX_AT_ONCE} files are being uploaded")
        partial = path.with_name(f".{uuid.uuid4().hex}.part")
        self._sizes[partial] = size
        try:
            if shutil.disk_usage(path.parent).free - sum(self._sizes.values()) < _KEPT_FREE_BYTES:
                raise _cannot_store(path, "the disk is too full")
            with partial.open("xb") as file:
                async for piece in pieces(request):
                    await asyncio.to_thread(file.write, piece)
                file.flush()
                await asyncio.to_thread(os.fsync, file)
            if not (path.is_symlink() or path.exists()):
                partial.rename(path)
                return JSONResponse({"file": path.name, "bytes": size}, HTTPStatus.CREATED)
            if await asyncio.to_thread(filecmp.cmp, partial, self._folder.inside(path), False):
                return JSONResponse({"file": path.name, "bytes": size})
            raise RefusalError(
                HTTPStatus.CONFLICT,
                f"the models folder has another '{path.name}'. DELETE that, or choose a new name.",
            )
        except OSError as error:
            raise _cannot_store(path, error.strerror) from None
        finally:
            del self._sizes[partial]
            if partial.exists():
                partial.unlink()

    async def delete(self, request: Request) -> Response:
        """A model that was loaded from the file goes on, from its slices."""
        path = self._folder.place_for(request.path_params["name"])
        try:
            path.unlink()
        except FileNotFoundError:
            raise RefusalError(
                HTTPStatus.NOT_FOUND, f"the models folder has no '{path.name}'."
            ) from None
        except OSError as error:
            raise _cannot_store(path, error.strerror) from None
        return JSONResponse({"file": path.name})


def _cannot_store(path: Path, reason: str | None) -> RefusalError:
    return RefusalError(
        HTTPStatus.INSUFFICIENT_STORAGE, f"cannot change '{path.name}' in the folder: {reason}."
    )
