"""Run by the Python that has tritonclient, as `with_tritonclient.py http|grpc ADDRESS FILE.npz`."""

import importlib
import queue
import sys

import numpy as np
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

protocol, address, file = sys.argv[1:]
triton = importlib.import_module(f"tritonclient.{protocol}")
client, is_http = triton.InferenceServerClient(address), protocol == "http"
arrays = np.load(file)
batch, expected, output = arrays["input"], arrays["expected"], str(arrays["output"])


def tensor(array, name="input", **options):
    made = triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
    made.set_data_from_numpy(array, **options)
    return made


def check(result, rows=slice(None)):
    np.testing.assert_allclose(result.as_numpy(output), expected[rows], rtol=1e-4, atol=1e-6)


def refused(http_status, grpc_code, problem, *arguments, **options):
    try:
        client.infer(*arguments, **options)
    except InferenceServerException as error:
        assert error.status() == (str(http_status) if is_http else f"StatusCode.{grpc_code}"), error
        assert problem in error.message(), error
    else:
        raise AssertionError(f"it was not refused for: {problem}")


as_json = {} if is_http else {"as_json": True}
assert client.is_server_live() and client.is_server_ready()
assert client.is_model_ready("small") and client.is_model_ready("small", "1")
assert not client.is_model_ready("absent")
assert client.get_server_metadata(**as_json)["name"] == "layerline"
[described] = client.get_model_metadata("small", **as_json)["inputs"]
assert (described["datatype"], list(map(int, described["shape"]))) == ("FP32", [-1, 3, 16, 16])
index = client.get_model_repository_index(**as_json)
assert ("small", "READY") in [
    (e["name"], e["state"]) for e in (index if is_http else index["models"])
]

check(client.infer("small", [tensor(batch)]))
check(client.infer("small", [tensor(batch)], "1", [triton.InferRequestedOutput(output)], "an id"))
refused(404, "NOT_FOUND", "unknown model 'absent'", "absent", [tensor(batch)])
refused(400, "INVALID_ARGUMENT", "no input 'x'", "small", [tensor(batch, "x")])
refused(400, "INVALID_ARGUMENT", "has float64", "small", [tensor(batch.astype("d"))])
refused(400, "INVALID_ARGUMENT", "has float32 [3, 16, 16]", "small", [tensor(batch[0])])
top = [triton.InferRequestedOutput(output, class_count=3)]
refused(400, "INVALID_ARGUMENT", "classification", "small", [tensor(batch)], outputs=top)

words, counts = np.array([["zwölf", ""]], object), np.array([2**62, -1])
for options in ({}, {"binary_data": False}) if is_http else ({},):
    wanted = [triton.InferRequestedOutput(name, **options) for name in ("said_out", "counted_out")]
    inputs = [tensor(words, "words", **options), tensor(counts, "counts", **options)]
    echoed = client.infer("echo", inputs, outputs=wanted)
    said = [
        word.decode() if isinstance(word, bytes) else word
        for word in echoed.as_numpy("said_out")[0]
    ]
    assert (said, echoed.as_numpy("counted_out").tolist()) == (["zwölf", ""], [2**62, -1])

if is_http:
    as_text = [triton.InferRequestedOutput(output, binary_data=False)]
    check(client.infer("small", [tensor(batch, binary_data=False)], outputs=as_text))
    check(client.infer("small", [tensor(batch)], request_compression_algorithm="gzip"))
    check(client.async_infer("small", [tensor(batch)]).get_result())
    client.load_model("small", config='{"roles": {"all": {"nodes": 1}}}')
    client.unload_model("small")
    assert not client.is_model_ready("small")
    client.load_model("small")
    check(client.infer("small", [tensor(batch)]))
else:
    check(client.infer("small", [tensor(batch)], compression_algorithm="gzip"))
    answers = queue.Queue()
    client.start_stream(lambda result, error: answers.put((result, error)))
    client.async_stream_infer("absent", [tensor(batch)])
    for row in range(len(batch)):
        client.async_stream_infer("small", [tensor(batch[row : row + 1])], request_id=str(row))
    assert "unknown model" in answers.get()[1].message()
    for row in range(len(batch)):
        result, _ = answers.get()
        assert result.get_response().id == str(row)
        check(result, slice(row, row + 1))
    client.stop_stream()
client.close()
print("All held")
