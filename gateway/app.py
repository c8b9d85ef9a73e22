"""Routes as one guarded application, whose every error is `{"error": ...}`."""

from collections.abc import Collection, Sequence
from http import HTTPStatus

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute
from starlette.types import ASGIApp

from ..errors import LayerlineError
from .access import Access, Guard
from .refusal import as_refusal


def guarded_app(
    routes: Sequence[BaseRoute], access: Access, public: Collection[str] = ()
) -> ASGIApp:
    handlers = dict.fromkeys([LayerlineError, HTTPException, Exception], _explain)
    return Guard(Starlette(routes=routes, exception_handlers=handlers), access, public)


async def _explain(request: Request, error: Exception) -> Response:
    if not isinstance(error, HTTPException):
        return as_refusal(error).as_response()
    problem = f"{request.method} {request.scope['path']}: {HTTPStatus(error.status_code).phrase}."
    return JSONResponse({"error": problem}, error.status_code, error.headers)
