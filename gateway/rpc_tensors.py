"""The tensors in gRPC's inference messages."""

import asyncio
from collections.abc import Mapping

from ..core.values import Array
from . import inference_pb2 as messages
from . import tensors
from .protocol import MODEL_VERSION
from .refusal import bad_request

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


async def read_inputs(request: messages.InferRequest) -> dict[str, Array]:
    inputs, raws = request.inputs, request.raw_input_contents
    tensors.require_distinct((each.name for each in inputs), "input")
    for tensor in inputs:
        tensors.require_supported(tensor.name, tensor.parameters)
    for output in request.outputs:
        tensors.require_supported(output.name, output.parameters)
    if not raws:
        return await asyncio.to_thread(lambda: {each.name: _typed(each) for each in inputs})
    if len(raws) != len(inputs) or any(each.contents.ListFields() for each in inputs):
        raise bad_request(
            "raw_input_contents must have one entry for each input, and then no input may have "
            "`contents`."
        )

    def read() -> dict[str, Array]:
        return {
            each.name: tensors.from_raw(each.name, each.datatype, each.shape, raw)
            for each, raw in zip(inputs, raws, strict=True)
        }

    # Numbers are used where they lie, but strings are read one by one, and may be millions.
    has_strings = any(each.datatype == "BYTES" for each in inputs)
    return await asyncio.to_thread(read) if has_strings else read()


def write_response(
    request: messages.InferRequest, outputs: Mapping[str, Array]
) -> messages.InferResponse:
    response = messages.InferResponse(
        model_name=request.model_name, model_version=MODEL_VERSION, id=request.id
    )
    for name, array in outputs.items():
        datatype = tensors.datatype_of(array.dtype.name)
        response.outputs.add(name=name, datatype=datatype, shape=array.shape)
        response.raw_output_contents.append(bytes(tensors.to_raw(array)))
    return response


def _typed(tensor: messages.Tensor) -> Array:
    if tensor.datatype in ("FP16", "BF16"):
        raise bad_request(f"input '{tensor.name}' is {tensor.datatype}, so it must be sent raw.")
    values = getattr(tensor.contents, _FIELDS.get(tensor.datatype, "bytes_contents"))
    return tensors.from_values(tensor.name, tensor.datatype, tensor.shape, list(values))
