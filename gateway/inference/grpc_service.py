"""The Open Inference Protocol over gRPC."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any, TypeAlias, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from ...core.values import Array
from ..access import Access
from ..errors import RefusalError, as_refusal, bad_request, overloaded
from ..served import Registry
from . import inference_pb2 as messages
from . import protocol
from .protocol import MODEL_VERSION

_FIELDS = {
    "BOOL": "bool_contents",
    **dict.fromkeys(["INT8", "INT16", "INT32"], "int_contents"),
    "INT64": "int64_contents",
    **dict.fromkeys(["UINT8", "UINT16", "UINT32"], "uint_contents"),
    "UINT64": "uint64_contents",
    "FP32": "fp32_contents",
    "FP64": "fp64_contents",
    "BYTES": "bytes_contents",
}

SERVICE = "inference.GRPCInferenceService"

M = TypeVar("M", bound=Message)
Context: TypeAlias = "grpc.aio.ServicerContext[bytes, Message]"
Method: TypeAlias = Callable[[Context], Awaitable[Message | None]]

PATIENCE_S = 60.0
"""For a call's request to arrive whole, and for a stream's client to take an answer."""

_MAX_UNREAD = 128
_MAX_STREAMS = 64
_STREAM_AHEAD = 32
_CODES = {
    HTTPStatus.BAD_REQUEST: grpc.StatusCode.INVALID_ARGUMENT,
    HTTPStatus.UNAUTHORIZED: grpc.StatusCode.UNAUTHENTICATED,
    HTTPStatus.NOT_FOUND: grpc.StatusCode.NOT_FOUND,
    HTTPStatus.REQUEST_TIMEOUT: grpc.StatusCode.DEADLINE_EXCEEDED,
    HTTPStatus.TOO_MANY_REQUESTS: grpc.StatusCode.RESOURCE_EXHAUSTED,
    HTTPStatus.SERVICE_UNAVAILABLE: grpc.StatusCode.UNAVAILABLE,
}
_MAX_DETAIL = 1000  # Clients drop a status whose text is some kilobytes long.


class Service:
    """Every method is registered as taking a stream, which is the same on the wire. gRPC would
    otherwise read a request whole before we could refuse it."""

    def __init__(self, registry: Registry, access: Access) -> None:
        self._registry, self._access = registry, access
        self._unread = _Count(_MAX_UNREAD, "requests are being received")
        self._streams = _Count(_MAX_STREAMS, "streams are open")

    def handler(self) -> grpc.GenericRpcHandler:
        unary: dict[str, Method] = {
            "ServerLive": self._server_live,
            "ServerReady": self._server_ready,
            "ServerMetadata": self._server_metadata,
            "ModelReady": self._model_ready,
            "ModelMetadata": self._model_metadata,
            "ModelInfer": self._model_infer,
            "RepositoryIndex": self._index,
        }
        handlers: dict[str, grpc.RpcMethodHandler[bytes, Any]] = {
            name: grpc.stream_unary_rpc_method_handler(self._guarded(method), None, _serialised)
            for name, method in unary.items()
        }
        handlers["ModelStreamInfer"] = grpc.stream_stream_rpc_method_handler(
            self._guarded(self._stream), None, _serialised
        )
        return grpc.method_handlers_generic_handler(SERVICE, handlers)

    def _guarded(self, method: Method) -> Any:
        async def call(_: AsyncIterator[bytes], context: Context) -> Message | None:
            try:
                metadata = dict[str, object](context.invocation_metadata() or ())
                self._access.require_token(str(metadata.get("authorization", "")))
                return await method(context)
            except Exception as error:
                refusal = as_refusal(error)
            # Not `abort`, whose exception keeps the request alive until a full collection.
            context.set_code(_CODES.get(refusal.status, grpc.StatusCode.INTERNAL))
            context.set_details(str(refusal)[:_MAX_DETAIL])
            return None

        return call

    async def _server_live(self, _: Context) -> Message:
        return messages.Health(holds=True)

    async def _server_ready(self, _: Context) -> Message:
        return messages.Health(holds=protocol.is_ready(self._registry))

    async def _server_metadata(self, _: Context) -> Message:
        return messages.ServerMetadata(**protocol.SERVER_METADATA)

    async def _model_ready(self, context: Context) -> Message:
        asked = await self._read(context, messages.ModelName)
        try:
            served = self._registry.find(asked.name, asked.version)
        except RefusalError:
            return messages.Health(holds=False)
        return messages.Health(holds=served.state == "READY")

    async def _model_metadata(self, context: Context) -> Message:
        asked = await self._read(context, messages.ModelName)
        served = self._registry.find(asked.name, asked.version)
        return messages.ModelMetadata(**protocol.model_metadata(served))

    async def _index(self, context: Context) -> Message:
        asked, index = await self._read(context, messages.IndexRequest), messages.Index()
        for entry in protocol.index(self._registry, only_ready=asked.ready):
            index.models.add(name=entry["name"], version=entry["version"], state=entry["state"])
        return index

    async def _model_infer(self, context: Context) -> Message:
        # The model's name is inside the request, so only if all are full is it refused unread.
        models = self._registry.models.values()
        if models and all(served.is_full for served in models):
            self._registry.default().require_room()
        return await self._infer(await self._read(context, messages.InferRequest))

    async def _infer(self, request: messages.InferRequest) -> messages.InferResponse:
        served = self._registry.find(request.model_name, request.model_version)
        with served.place(), self._registry.bodies.holding() as grow_to:
            inputs = await read_inputs(request)
            grow_to(min(sum(a.nbytes for a in inputs.values()), self._registry.bodies.max_bytes))
            outputs = await protocol.infer(served, inputs, [each.name for each in request.outputs])
            return _write_response(request, outputs)

    async def _stream(self, context: Context) -> None:
        """Answers keep the requests' order. A client that is far ahead waits, as in any stream."""
        answers: asyncio.Queue[asyncio.Task[Message] | None] = asyncio.Queue()
        room = asyncio.Semaphore(_STREAM_AHEAD)

        async def receive() -> None:
            try:
                while await room.acquire() and isinstance(data := await context.read(), bytes):
                    answers.put_nowait(asyncio.create_task(self._answer(data)))
            finally:
                answers.put_nowait(None)

        with self._streams.one_more():
            receiving = asyncio.create_task(receive())
            try:
                while answer := await answers.get():
                    await _in_time(context.write(await answer), "the answers are not being read.")
                    room.release()
            finally:
                receiving.cancel()
                while not answers.empty():
                    if unwanted := answers.get_nowait():
                        unwanted.cancel()

    async def _answer(self, data: bytes) -> Message:
        request = messages.InferRequest()
        try:
            request = _parsed(messages.InferRequest, data)
            return messages.StreamResponse(infer_response=await self._infer(request))
        except Exception as error:
            refusal = as_refusal(error)
            code = _CODES.get(refusal.status, grpc.StatusCode.INTERNAL).name
            return messages.StreamResponse(
                error_message=f"{code}: {refusal}", infer_response=_write_response(request, {})
            )

    async def _read(self, context: Context, kind: type[M]) -> M:
        with self._unread.one_more():
            data = await _in_time(context.read(), "the request came too slowly.")
        if not isinstance(data, bytes):
            raise bad_request("the call has no request.")
        return _parsed(kind, data)


class _Count:
    def __init__(self, most: int, what: str) -> None:
        self._most, self._what, self._count = most, what, 0

    @contextmanager
    def one_more(self) -> Iterator[None]:
        if self._count >= self._most:
            raise overloaded(f"{self._most} {self._what} already")
        self._count += 1
        try:
            yield
        finally:
            self._count -= 1


async def read_inputs(request: messages.InferRequest) -> dict[str, Array]:
    inputs, raws = request.inputs, request.raw_input_contents
    protocol.require_distinct((each.name for each in inputs), "input")
    for tensor in inputs:
        protocol.require_supported(tensor.name, tensor.parameters)
    for output in request.outputs:
        protocol.require_supported(output.name, output.parameters)
    if not raws:
        return await asyncio.to_thread(lambda: {each.name: _typed(each) for each in inputs})
    if len(raws) != len(inputs) or any(each.contents.ListFields() for each in inputs):
        raise bad_request(
            "raw_input_contents must have one entry for each input, and then no input may have "
            "`contents`."
        )

    def read() -> dict[str, Array]:
        return {
            each.name: protocol.from_raw(each.name, each.datatype, each.shape, raw)
            for each, raw in zip(inputs, raws, strict=True)
        }

    # Numbers are used where they lie, but strings are read one by one, and may be millions.
    has_strings = any(each.datatype == "BYTES" for each in inputs)
    return await asyncio.to_thread(read) if has_strings else read()


def _write_response(
    request: messages.InferRequest, outputs: Mapping[str, Array]
) -> messages.InferResponse:
    response = messages.InferResponse(
        model_name=request.model_name, model_version=MODEL_VERSION, id=request.id
    )
    for name, array in outputs.items():
        datatype = protocol.datatype_of(array.dtype.name)
        response.outputs.add(name=name, datatype=datatype, shape=array.shape)
        response.raw_output_contents.append(bytes(protocol.to_raw(array)))
    return response


def _typed(tensor: messages.Tensor) -> Array:
    if tensor.datatype in ("FP16", "BF16"):
        raise bad_request(f"input '{tensor.name}' is {tensor.datatype}, so it must be sent raw.")
    values = getattr(tensor.contents, _FIELDS.get(tensor.datatype, "bytes_contents"))
    return protocol.from_values(tensor.name, tensor.datatype, tensor.shape, list(values))


async def _in_time(step: Awaitable[object], problem: str) -> object:
    try:
        async with asyncio.timeout(PATIENCE_S):
            return await step
    except TimeoutError:
        raise RefusalError(HTTPStatus.REQUEST_TIMEOUT, problem) from None
    except grpc.aio.BaseError:
        raise bad_request("the client hung up.") from None


def _parsed(kind: type[M], data: bytes) -> M:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise bad_request(
            "the request is not a message of the kind that this call takes."
        ) from None


def _serialised(message: Message | None) -> bytes:
    return b"" if message is None else message.SerializeToString()
