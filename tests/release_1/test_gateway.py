"""The routes, gRPC methods and metrics of `layerline serve`."""

import base64
import shutil

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pool, json_format, message_factory
from prometheus_client.parser import text_string_to_metric_families

from support.gateway import JSON_LENGTH, Gateway, json_request
from support.processes import PATIENCE_S, Processes

from . import STORED
from .comparison import assert_kept, types_of
from .reference import PICTURES, TINY, inputs_of

TOKEN = "a-token-for-tests-only"
LOGIN = {"Authorization": f"Bearer {TOKEN}"}
VARYING = {"latency_ms", "frame", "error", "error_message", "nodes"}
INPUTS = inputs_of(PICTURES[0])


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, pair):
    folder = shutil.copytree(STORED, tmp_path_factory.mktemp("gateway"), dirs_exist_ok=True)
    (folder / "models").mkdir()
    roles = {"front": {"until": "flatten", "nodes": pair[:1]}, "back": {"nodes": pair[1:]}}
    with Processes(folder) as processes:
        processes.config(TINY | {"labels": "labels.txt", "roles": roles})
        served = Gateway(processes, "--models", "models", "--cache", "1MB", LAYERLINE_TOKEN=TOKEN)
        yield served
        served.stop()


def steady(answer):
    """Without what differs from run to run, or from release to release."""
    if isinstance(answer, dict) and "extensions" in answer:
        return types_of(answer, {"version"}) | {"extensions": set(answer["extensions"])}
    return types_of(answer, VARYING)


def test_each_route_gives_the_same_answer(gateway, pair):
    picture, model = (STORED / PICTURES[0]).read_bytes(), (STORED / "tiny.onnx").read_bytes()
    calls = [("GET", path) for path in ("/v2", "/v2/health/live", "/v2/health/ready")]
    for path in ("/v2/models/tiny", "/v2/models/tiny/versions/1"):
        calls += [("GET", path), ("GET", f"{path}/ready")]
        calls += [("POST", f"{path}/infer", json_request(INPUTS) | {"id": "7"})]
    calls += [
        ("GET", "/v2/repository/index"),
        ("POST", "/v2/repository/index", {"ready": True}),
        ("POST", "/classify", picture),
        ("POST", "/classify?model=tiny&top_k=1", picture),
        ("POST", "/classify?model=tiny", b"no picture"),
        ("GET", "/v2/models/absent"),
        ("PUT", "/v2/repository/files/other.onnx", model),
        ("POST", "/v2/repository/models/other/load", f"roles: {{whole: {{nodes: {pair[0]}}}}}"),
        ("POST", "/v2/repository/models/other/unload"),
        ("DELETE", "/v2/repository/files/other.onnx"),
    ]
    found = {}
    for method, path, *body in calls:
        answer = gateway.call(method, path, *body, headers=LOGIN)
        found[f"{method} {path}"] = {"status": answer.status}
        if answer.body:
            found[f"{method} {path}"]["body"] = steady(answer.json)
    # The monitor's page and its server change together, so only their addresses are held.
    for call in [("GET", "/"), ("GET", "/monitor/state"), ("POST", "/monitor/picture", picture)]:
        answer = gateway.call(*call, headers=LOGIN)
        found[" ".join(call[:2])] = [answer.status, answer.headers.get_content_type()]
    found["no token"] = gateway.get("/v2").status
    assert_kept("routes", found)


def test_binary_tensors_go_both_ways(gateway):
    data = INPUTS["input"].tobytes()
    head = (
        b'{"parameters": {"binary_data_output": true}, "inputs": [{"name": "input", "datatype": '
        b'"FP32", "shape": [1, 3, 8, 8], "parameters": {"binary_data_size": %d}}]}' % len(data)
    )
    answer = gateway.post("/v2/models/tiny/infer", head + data, LOGIN | {JSON_LENGTH: len(head)})
    scores = np.frombuffer(answer.body[int(answer.headers[JSON_LENGTH]) :], np.float32)
    assert_kept("binary", [answer.json, scores.tolist()])


def test_a_client_with_release_1s_messages_calls_each_grpc_method(gateway):
    file = descriptor_pool.DescriptorPool().AddSerializedFile(
        (STORED / "inference.descriptor").read_bytes()
    )
    kinds = {n: message_factory.GetMessageClass(d) for n, d in file.message_types_by_name.items()}
    login = [("authorization", LOGIN["Authorization"])]

    def plain(message):
        found = json_format.MessageToDict(message, preserving_proto_field_name=True)
        inner = found.get("infer_response", found)
        if raw := inner.get("raw_output_contents"):
            arrays = [np.frombuffer(base64.b64decode(each), np.float32) for each in raw]
            inner["raw_output_contents"] = [array.tolist() for array in arrays]
        return steady(found)

    tensor = {"name": "input", "datatype": "FP32", "shape": [1, 3, 8, 8]}
    tensor["contents"] = {"fp32_contents": INPUTS["input"].ravel().tolist()}
    infer = kinds["InferRequest"](model_name="tiny", id="7", inputs=[tensor])
    calls = {
        "ServerLive": (kinds["Nothing"](), "Health"),
        "ServerReady": (kinds["Nothing"](), "Health"),
        "ServerMetadata": (kinds["Nothing"](), "ServerMetadata"),
        "ModelReady": (kinds["ModelName"](name="tiny", version="1"), "Health"),
        "ModelMetadata": (kinds["ModelName"](name="tiny"), "ModelMetadata"),
        "ModelInfer": (infer, "InferResponse"),
        "RepositoryIndex": (kinds["IndexRequest"](ready=True), "Index"),
    }
    found = {
        name: plain(gateway.method(name, kinds[answer])(request, PATIENCE_S, login))
        for name, (request, answer) in calls.items()
    }
    stream = gateway.method("ModelStreamInfer", kinds["StreamResponse"], "stream_stream")
    requests = [kinds["InferRequest"](model_name="absent", id="6"), infer]
    found["ModelStreamInfer"] = [plain(each) for each in stream(iter(requests), PATIENCE_S, login)]
    with pytest.raises(grpc.RpcError) as refusal:
        gateway.method("ServerLive", kinds["Health"])(b"", PATIENCE_S)
    assert_kept("grpc", found | {"no token": refusal.value.code().name})


def test_each_metric_keeps_its_name_type_and_labels(gateway):
    assert gateway.post("/v2/models/tiny/infer", json_request(INPUTS), LOGIN).status == 200
    found = {}
    for family in text_string_to_metric_families(gateway.get("/metrics", LOGIN).body.decode()):
        for sample in family.samples:
            facts = found.setdefault(sample.name, {"type": family.type, "labels": set()})
            facts["labels"] |= sample.labels.keys()
            if "le" in sample.labels:
                facts.setdefault("buckets", set()).add(sample.labels["le"])
    assert_kept("metrics", found)
