import stat
from datetime import UTC, datetime

import grpc
import pytest
from cryptography import x509

from layerline.proto import wire_pb2 as wire
from layerline.proto.keygen import write_new_key
from layerline.proto.keys import MEMBER_NAME, read_key
from support.processes import Processes, three_roles

CALLS = [
    *(f"/layerline.Node/{call.name}" for call in wire.DESCRIPTOR.services_by_name["Node"].methods),
    *(f"/grpc.health.v1.Health/{name}" for name in ("Check", "Watch")),
]


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    for name in ("ours", "other"):
        write_new_key(folder / name)
    return folder


@pytest.fixture(scope="module")
def locked_nodes(keys):
    with Processes(keys) as started:
        yield [node.address for node in started.nodes(5, "--key", "ours")]


def test_keygen_writes_a_private_key_for_all_time_and_never_replaces_one(processes):
    processes.run("keygen", "cluster.key")
    path = processes.folder / "cluster.key"
    content = path.read_bytes()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    certificate = x509.load_pem_x509_certificate(content)
    assert certificate.not_valid_before_utc == datetime(1970, 1, 1, tzinfo=UTC)
    assert certificate.not_valid_after_utc.year == 9999
    assert "exists" in processes.run("keygen", "cluster.key", status=2).stderr
    assert path.read_bytes() == content


def test_frames_flow_over_tls_with_a_key_that_went_through_windows(
    processes, keys, locked_nodes, small_model
):
    text = (keys / "ours").read_bytes()
    (processes.folder / "copy.key").write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    processes.config(three_roles(small_model, locked_nodes, key="copy.key"))
    run = processes.run("initializer", "synthetic", "--frames", 5, "--debug")
    assert len(run.stdout.splitlines()) == 5
    secret = read_key(keys / "ours").private.decode().splitlines()[1]
    assert secret not in run.stderr


@pytest.mark.parametrize(
    ("locked", "key", "cause"),
    [
        (True, "other", "it has another key"),
        (True, None, "it asks for a key"),
        (False, "ours", "it runs without a key"),
    ],
)
def test_a_wrong_or_missing_key_is_named_at_once(
    processes, keys, locked_nodes, nodes, small_model, locked, key, cause
):
    processes.config(three_roles(small_model, locked_nodes if locked else nodes))
    options = ["--key", keys / key] if key else []
    run = processes.run("initializer", "synthetic", "--wait", 1000, *options, status=1)
    assert run.stderr.count(cause) == run.stderr.count("the same key file") == 1
    assert cause in processes.run("status", *options, status=1).stderr


@pytest.mark.parametrize(("content", "cause"), [(None, "No such file"), (b"hello", "not a whole")])
def test_a_key_file_that_is_none_is_refused(processes, content, cause):
    if content:
        (processes.folder / "cluster.key").write_bytes(content)
    refused = processes.node("--key", "cluster.key").finish(2)
    assert cause in refused.stderr
    assert "layerline keygen cluster.key" in refused.stderr


def channel_to(address, trusted, presented):
    """With the cluster's certificate, which is no secret, as its root."""
    if trusted is None:
        return grpc.insecure_channel(address)
    identity = (presented.private, presented.certificate) if presented else ()
    credentials = grpc.ssl_channel_credentials(trusted.certificate, *identity)
    return grpc.secure_channel(
        address, credentials, [("grpc.ssl_target_name_override", MEMBER_NAME)]
    )


@pytest.mark.parametrize("call", CALLS)
def test_only_the_keys_holder_reaches_any_call(keys, locked_nodes, call):
    ours, other = read_key(keys / "ours"), read_key(keys / "other")

    def status(trusted, presented):
        with channel_to(locked_nodes[0], trusted, presented) as channel:
            try:
                next(channel.stream_stream(call)(iter([b""]), timeout=30), None)
            except grpc.RpcError as error:
                return error.code()
            return grpc.StatusCode.OK

    for stranger in ((None, None), (ours, None), (ours, other)):
        assert status(*stranger) is grpc.StatusCode.UNAVAILABLE
    assert status(ours, ours) not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.UNIMPLEMENTED)
