"""Why a request is not answered, in terms that HTTP and gRPC can both give."""

import logging
from http import HTTPStatus

from starlette.responses import JSONResponse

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
