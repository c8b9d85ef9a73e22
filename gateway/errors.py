"""Why a request is not answered, in terms that HTTP and gRPC can both give."""

import logging
import re
import sys
from http import HTTPStatus
from pathlib import Path

from starlette.responses import JSONResponse

from ..cluster.config import Config
from ..cluster.keys import files_of
from ..core.store import cache_folder
from ..errors import ConfigError, FrameError, LayerlineError
from ..results.result import Result

log = logging.getLogger(__name__)

_HEADERS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.TOO_MANY_REQUESTS: {"Retry-After": "1"},
    HTTPStatus.REQUEST_TIMEOUT: {"Connection": "close"},
}


class RefusalError(LayerlineError):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status

    def as_response(self) -> JSONResponse:
        text = str(self).encode(errors="replace").decode()
        return JSONResponse({"error": text}, self.status, _HEADERS.get(self.status))


def bad_request(message: str) -> RefusalError:
    return RefusalError(HTTPStatus.BAD_REQUEST, message)


def overloaded(what: str) -> RefusalError:
    return RefusalError(HTTPStatus.TOO_MANY_REQUESTS, f"{what}. Try again shortly.")


def status_of(result: Result) -> HTTPStatus:
    if result.nodes_crashed:  # Not 503, on which clients would send it to crash more of them.
        return HTTPStatus.INTERNAL_SERVER_ERROR
    return HTTPStatus.OK if result.error is None else HTTPStatus.BAD_REQUEST


def as_refusal(error: Exception) -> RefusalError:
    if isinstance(error, RefusalError):
        return error
    if isinstance(error, ConfigError | FrameError):
        return bad_request(str(error))
    if isinstance(error, LayerlineError):
        return RefusalError(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
    log.error("A request failed unexpectedly", exc_info=error)
    return RefusalError(HTTPStatus.INTERNAL_SERVER_ERROR, "the gateway failed. Its log says why.")


def without_folders(text: str, config: Config, *more: Path) -> str:
    """The text, less the folders of the config's files, of the cache and of Python, and `more`.

    Only known folders are looked for, since layers and routes have names that look like paths.
    """
    files = [*files_of(config).values(), Path(config.origin.name), Path(sys.executable)]
    parents = (file.parent for file in files)
    folders = {each for each in (*parents, cache_folder(""), *more) if each.is_absolute()}
    for folder in sorted(folders, key=lambda folder: -len(folder.parts)):
        if folder.name:
            start = rf"(?<![\w.]){re.escape(str(folder))}"
            text = re.sub(rf"{start}[/\\]", "", text)
            text = re.sub(rf"{start}(?![\w-])", folder.name.replace("\\", "/"), text)
    return text
