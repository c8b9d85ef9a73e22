"""The monitor's page, the two calls that it makes, and `/metrics`."""

import asyncio
import json
import time
from functools import partial
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ..errors import bad_request
from ..pictures import sent_picture
from ..registry import Registry
from .metrics import metrics_route
from .state import describe
from .watch import Watches

_PAGE = Path(__file__).parent / "page"
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)

PUBLIC = {
    "/" if file.suffix == ".html" else f"/monitor/page/{file.name}": file
    for file in _PAGE.iterdir()
    if file.suffix in _TYPES
}
"""The page's files by their paths. They hold no data, so they need no token."""


def monitor_routes(registry: Registry) -> list[Route]:
    watches = Watches()
    return [
        *(_file_route(path, file) for path, file in PUBLIC.items()),
        Route("/monitor/state", partial(_state, registry, watches)),
        Route("/monitor/picture", partial(_picture, registry, watches), methods=["POST"]),
        metrics_route(registry),
    ]


def _file_route(path: str, file: Path) -> Route:
    content, headers = file.read_bytes(), {"Content-Security-Policy": _POLICY}

    async def send(_: Request) -> Response:
        return Response(content, 200, headers | {"Cache-Control": "no-cache"}, _TYPES[file.suffix])

    return Route(path, send)


async def _state(registry: Registry, watches: Watches, request: Request) -> Response:
    """A page whose model or cut has gone is given the first that there is."""
    query = request.query_params
    if not registry.models:
        return _json({"models": [], "model": "", "pipeline": None})
    served = registry.models.get(query.get("model", "")) or registry.default()
    pipeline, watch = served.pipeline, watches.of(served.pipeline)
    cut, seen = watch.choose(query.get("cut")), watch.latest
    state: dict[str, Any] = {
        "models": list(registry.models),
        "model": served.name,
        "pipeline": describe(served, watch.rates.read(pipeline, time.monotonic(), served.dropped)),
        "cuts": [
            {"tensor": at.tensor, "role": at.role, "layer": at.layer} for at in watch.cuts.values()
        ],
        "cut": cut and cut.tensor,
        "shown": f"{served.name} {seen and seen.result.frame} {cut and cut.tensor}",
    }
    is_news = seen is not None and state["shown"] != query.get("shown")
    state["latest"] = await asyncio.to_thread(seen.record, cut) if seen and is_news else None
    return _json(state)


async def _picture(registry: Registry, watches: Watches, request: Request) -> Response:
    """As `/classify`, with the picture as the page shows it and the heat map."""
    query = request.query_params
    served = registry.find(query["model"]) if query.get("model") else registry.default()
    if served.no_pictures:
        raise bad_request(served.no_pictures)
    with served.place():
        async with registry.bodies.read(request) as body:
            watch = watches.of(served.pipeline)
            cut = watch.choose(query.get("cut"))
            seen = await watch.run_private(sent_picture(query.get("name", ""), body), cut)
    return _json(await asyncio.to_thread(seen.record, cut))


def _json(record: dict[str, Any]) -> Response:
    """In ASCII, since a file's name need not be valid Unicode."""
    return Response(json.dumps(record), 200, {"Cache-Control": "no-store"}, "application/json")
