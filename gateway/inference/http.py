"""The Open Inference Protocol over HTTP."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import from_json, to_json
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ...core.values import Array
from ..errors import bad_request
from ..served import Registry, Served
from . import protocol
from .protocol import MODEL_VERSION

JSON_LENGTH = "Inference-Header-Content-Length"

T = TypeVar("T")

_QUICK_BYTES = 16_000
"""Less JSON than this is handled sooner than a thread could be woken."""

# One at a time, since numbers take eight times the memory as Python's objects that they do as text.
_json_thread = ThreadPoolExecutor(1, "json")


class _Part(BaseModel):
    model_config = ConfigDict(strict=True)
    parameters: dict[str, Any] | None = None

    def parameter(self, name: str, default: object = None) -> Any:
        return (self.parameters or {}).get(name, default)


class _Input(_Part):
    name: str
    datatype: str
    shape: list[int]
    data: Any = None


class _Output(_Part):
    name: str


class InferRequest(_Part):
    id: str | None = None
    inputs: list[_Input]
    outputs: list[_Output] | None = None


class _IndexRequest(_Part):
    ready: bool = False


P = TypeVar("P", bound=_Part)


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
            parse = partial(_parse, _IndexRequest, body if body.strip() else b"{}")
            asked = await _do(parse, len(body) < _QUICK_BYTES)
        return JSONResponse(protocol.index(registry, only_ready=asked.ready))

    async def model_ready(request: Request) -> Response:
        served = named_in(request)
        return _readiness(served.state == "READY", name=served.name)

    async def model_metadata(request: Request) -> Response:
        return JSONResponse(protocol.model_metadata(named_in(request)))

    async def infer(request: Request) -> Response:
        served = named_in(request)
        with served.place():
            async with registry.bodies.read(request) as body:
                end = _json_length(request.headers, body)
                asked, inputs = await _do(partial(_read_request, body, end), is_light(body, end))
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


def _read_request(body: bytes, end: int) -> tuple[InferRequest, dict[str, Array]]:
    """Blocks. The JSON ends at `end`. The request comes without its data, which the arrays have."""
    request, raw = _parse(InferRequest, body[:end]), memoryview(body)[end:]
    protocol.require_distinct((each.name for each in request.inputs), "input")
    for output in request.outputs or ():
        protocol.require_supported(output.name, output.parameters or ())
    arrays = {}
    for each in request.inputs:
        protocol.require_supported(each.name, each.parameters or ())
        kind, size = (each.name, each.datatype, each.shape), each.parameter("binary_data_size")
        if size is None and isinstance(each.data, list):
            arrays[each.name], each.data = protocol.from_values(*kind, each.data), None
        elif type(size) is not int or each.data is not None:
            raise bad_request(
                f"input '{each.name}' needs either `data`, a list, or the parameter "
                "binary_data_size, a number of bytes."
            )
        elif not 0 <= size <= len(raw):
            raise bad_request(
                f"input '{each.name}' has a binary_data_size of {size:,}, but {len(raw):,} bytes "
                f"are left after the JSON, whose length {JSON_LENGTH} gives."
            )
        else:
            arrays[each.name], raw = protocol.from_raw(*kind, raw[:size]), raw[size:]
    if raw:
        raise bad_request(f"the body's last {len(raw):,} bytes belong to no input.")
    return request, arrays


def write_response(model: str, request: InferRequest, outputs: Mapping[str, Array]) -> Response:
    """Blocks."""
    by_default = request.parameter("binary_data_output", False)
    chosen = {
        each.name: each.parameter("binary_data", by_default) for each in request.outputs or ()
    }
    entries, raws = [], []
    for name, array in outputs.items():
        datatype = protocol.datatype_of(array.dtype.name)
        entry: dict[str, Any] = {"name": name, "datatype": datatype, "shape": array.shape}
        if chosen.get(name, by_default):
            raws.append(protocol.to_raw(array))
            entry["parameters"] = {"binary_data_size": len(raws[-1])}
        else:
            entry["data"] = protocol.to_values(array)
        entries.append(entry)
    answer = {"model_name": model, "model_version": MODEL_VERSION, "outputs": entries}
    identity = {} if request.id is None else {"id": request.id}
    head = to_json(identity | answer, inf_nan_mode="strings")
    if not raws:
        return Response(head, media_type="application/json")
    headers = {JSON_LENGTH: str(len(head))}
    return Response(b"".join([head, *raws]), headers=headers, media_type="application/octet-stream")


def _json_length(headers: Mapping[str, str], body: bytes) -> int:
    text, most = headers.get(JSON_LENGTH), len(body)
    if text is None:
        return most
    if not (text.isascii() and text.isdecimal() and len(text) < 20 and 0 < int(text) <= most):
        raise bad_request(
            f"{JSON_LENGTH} must be the length of the JSON, from 1 to the body's {most:,} bytes, "
            f"but it is '{text:.40}'."
        )
    return int(text)


def _parse(kind: type[P], text: bytes) -> P:
    try:
        return kind.model_validate(from_json(text))
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        where = ".".join(map(str, first["loc"])) or "the request"
        problem = "must be an object" if first["type"] == "model_type" else first["msg"].lower()
        raise bad_request(f"{where}: {problem.removeprefix('input ')}.") from None
    except ValueError as error:
        raise bad_request(f"the request is not JSON: {error}. Pictures go to /classify.") from None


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
