"""The bodies of the protocol over HTTP: JSON, which in an inference raw tensors may follow."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import from_json, to_json
from starlette.responses import Response

from ..core.values import Array
from . import tensors
from .protocol import MODEL_VERSION
from .refusal import bad_request

JSON_LENGTH = "Inference-Header-Content-Length"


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


def wants_only_ready(body: bytes) -> bool:
    """Of a request for the index of models. Blocks."""
    return bool(body.strip()) and _parse(_IndexRequest, body).ready


def read_request(body: bytes, end: int) -> tuple[InferRequest, dict[str, Array]]:
    """Blocks. The JSON ends at `end`. The request comes without its data, which the arrays have."""
    request, raw = _parse(InferRequest, body[:end]), memoryview(body)[end:]
    tensors.require_distinct((each.name for each in request.inputs), "input")
    for output in request.outputs or ():
        tensors.require_supported(output.name, output.parameters or ())
    arrays = {}
    for each in request.inputs:
        tensors.require_supported(each.name, each.parameters or ())
        kind, size = (each.name, each.datatype, each.shape), each.parameter("binary_data_size")
        if size is None and isinstance(each.data, list):
            arrays[each.name], each.data = tensors.from_values(*kind, each.data), None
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
            arrays[each.name], raw = tensors.from_raw(*kind, raw[:size]), raw[size:]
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
        datatype = tensors.datatype_of(array.dtype.name)
        entry: dict[str, Any] = {"name": name, "datatype": datatype, "shape": array.shape}
        if chosen.get(name, by_default):
            raws.append(tensors.to_raw(array))
            entry["parameters"] = {"binary_data_size": len(raws[-1])}
        else:
            entry["data"] = tensors.to_values(array)
        entries.append(entry)
    answer = {"model_name": model, "model_version": MODEL_VERSION, "outputs": entries}
    identity = {} if request.id is None else {"id": request.id}
    head = to_json(identity | answer, inf_nan_mode="strings")
    if not raws:
        return Response(head, media_type="application/json")
    headers = {JSON_LENGTH: str(len(head))}
    return Response(b"".join([head, *raws]), headers=headers, media_type="application/octet-stream")


def json_length(headers: Mapping[str, str], body: bytes) -> int:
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
