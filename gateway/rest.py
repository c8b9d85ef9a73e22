"""The Open Inference Protocol over HTTP."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from . import protocol
from .registry import Registry
from .rest_bodies import json_length, read_request, wants_only_ready, write_response
from .served import Served

T = TypeVar("T")

_QUICK_BYTES = 16_000
"""Less JSON than this is handled sooner than a thread could be woken."""

# One at a time, since numbers take eight times the memory as Python's objects that they do as text.
_json_thread = ThreadPoolExecutor(1, "json")


def protocol_routes(registry: Registry) -> list[Route]:
    def named_in(request: Request) -> Served:
        return registry.find(**request.path_params)

    async def live(_: Request) -> Response:
        return JSONResponse({"live": True})

    async def ready(_: Request) -> Response:
        return _readiness(protocol.is_ready(registry))

    async def server_metadata(_: Request) -> Response:
        return JSONResponse(protocol.SERVER_METADATA)

    async def index(request: Request) -> Response:
        async with registry.bodies.read(request) as body:
            only_ready = await _do(partial(wants_only_ready, body), len(body) < _QUICK_BYTES)
        return JSONResponse(protocol.index(registry, only_ready=only_ready))

    async def model_ready(request: Request) -> Response:
        served = named_in(request)
        return _readiness(served.state == "READY", name=served.name)

    async def model_metadata(request: Request) -> Response:
        return JSONResponse(protocol.model_metadata(named_in(request)))

    async def infer(request: Request) -> Response:
        served = named_in(request)
        with served.place():
            async with registry.bodies.read(request) as body:
                end = json_length(request.headers, body)
                asked, inputs = await _do(partial(read_request, body, end), is_light(body, end))
                wanted = [output.name for output in asked.outputs or ()]
                outputs = await protocol.infer(served, inputs, wanted, request.receive)
            is_quick = sum(output.nbytes for output in outputs.values()) < _QUICK_BYTES
            return await _do(partial(write_response, served.name, asked, outputs), is_quick)

    routes = []
    for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
        routes += [
            Route(f"{model}/infer", infer, methods=["POST"]),
            Route(f"{model}/ready", model_ready),
            Route(model, model_metadata),
        ]
    return [
        *routes,
        Route("/v2", server_metadata),
        Route("/v2/health/live", live),
        Route("/v2/health/ready", ready),
        Route("/v2/repository/index", index, methods=["GET", "POST"]),
    ]


def is_light(body: bytes, json_end: int) -> bool:
    """Raw numbers are used where they lie, but strings are read one by one."""
    return json_end < _QUICK_BYTES and body.find(b"BYTES", 0, json_end) < 0


def _readiness(is_ready: bool, **more: Any) -> Response:
    status = HTTPStatus.OK if is_ready else HTTPStatus.SERVICE_UNAVAILABLE
    return JSONResponse({**more, "ready": is_ready}, status)


async def _do(work: Callable[[], T], is_quick: bool) -> T:
    if is_quick:
        return work()
    return await asyncio.get_running_loop().run_in_executor(_json_thread, work)
