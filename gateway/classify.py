"""`POST /classify`: a picture in, a line of the JSONL output out."""

import asyncio
from collections.abc import AsyncGenerator

from python_multipart.exceptions import FormParserError
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ..results.record import as_json
from .errors import bad_request, status_of
from .pictures import sent_picture
from .registry import Registry

_DEFAULT_TOP_K = 5
_UNNAMED = "upload"
_HOW = "Send it as `curl --data-binary @cat.jpg` or `curl -F picture=@cat.jpg` does."


def classify_route(registry: Registry) -> Route:
    async def classify(request: Request) -> Response:
        query = request.query_params
        if unknown := query.keys() - {"model", "top_k"}:
            raise bad_request(f"unknown parameter '{min(unknown)}'. Valid here: model, top_k.")
        top_k = _top_k(query.get("top_k", str(_DEFAULT_TOP_K)))
        served = registry.find(query["model"]) if "model" in query else registry.default()
        if served.no_pictures:
            raise bad_request(served.no_pictures)
        with served.place():
            async with registry.bodies.read(request) as body:
                source, picture = await _picture_in(request, body)
                frame = sent_picture(source, picture)
                result = await served.infer(frame, picture, request.receive)
            if result.findings.is_slow:
                line = await asyncio.to_thread(as_json, result, top_k)
            else:
                line = as_json(result, top_k)
        return Response(line + "\n", status_of(result), media_type="application/json")

    return Route("/classify", classify, methods=["POST"])


def _top_k(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 10 and int(text)):
        raise bad_request(f"top_k must be a whole number, 1 or more, but it is '{text:.40}'.")
    return int(text)


async def _picture_in(request: Request, body: bytes) -> tuple[str, bytes]:
    """Its name and its bytes. curl calls any body a URL-encoded form, so that means nothing."""
    if not body:
        raise bad_request(f"the request holds no picture. {_HOW}")
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return _UNNAMED, body

    async def whole() -> AsyncGenerator[bytes, None]:
        yield body

    try:
        form = await MultiPartParser(request.headers, whole(), max_files=8, max_fields=8).parse()
    except (MultiPartException, FormParserError) as error:
        raise bad_request(f"the form cannot be read: {str(error).rstrip('.')}. {_HOW}") from None
    try:
        files = [value for _, value in form.multi_items() if isinstance(value, UploadFile)]
        if len(files) != 1:
            raise bad_request(f"the form must hold one file, but it has {len(files)}. {_HOW}")
        return files[0].filename or _UNNAMED, await files[0].read()
    finally:
        await form.close()
