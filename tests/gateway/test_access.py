import datetime
import ipaddress
import socket
import ssl

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from layerline.core.values import Address
from layerline.errors import ClusterError, ConfigError
from layerline.gateway.access import read_access
from layerline.gateway.http_server import bind
from layerline.gateway.inference import inference_pb2 as messages
from support.gateway import Gateway, png, rpc_request, two_roles
from support.graphs import distinct_input

TOKEN = "a-token-of-some-length"
LOOPBACK, EVERYWHERE = Address("127.0.0.1:0"), Address("0.0.0.0:0")


@pytest.fixture(autouse=True)
def _no_token(monkeypatch):
    monkeypatch.delenv("LAYERLINE_TOKEN", raising=False)


def write_certificate(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=gateway"), datetime.timedelta(1)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(loopback, critical=False).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "tls.crt").write_bytes(certificate.public_bytes(pem))
    (folder / "tls.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    return folder / "tls.crt", folder / "tls.key"


def test_off_loopback_a_sound_token_is_required(monkeypatch, tmp_path):
    assert read_access([LOOPBACK]).token is None
    with pytest.raises(ConfigError, match=r"0\.0\.0\.0:0 is not a loopback address"):
        read_access([LOOPBACK, EVERYWHERE])
    monkeypatch.setenv("LAYERLINE_TOKEN", TOKEN)
    assert read_access([EVERYWHERE]).token == TOKEN
    assert TOKEN not in repr(read_access([EVERYWHERE]))
    for text in ("", "short", "sixteen letters with spaces"):
        (tmp_path / "token").write_text(text)
        with pytest.raises(ConfigError, match="16 or more"):
            read_access([LOOPBACK], tmp_path / "token")


def test_wrong_tls_files_and_taken_ports_are_explained(tmp_path):
    certificate, key = write_certificate(tmp_path)
    for files, problem in [
        ((certificate, None), "needs both"),
        ((key, certificate), "not a certificate and its key"),
        ((certificate, tmp_path / "absent"), "does not exist"),
    ]:
        with pytest.raises(ConfigError, match=problem):
            read_access([LOOPBACK], None, *files)
    in_use = pytest.raises(ClusterError, match=r"already in use\. Name another with --grpc")
    with socket.create_server(("127.0.0.1", 0)) as taken, in_use:
        bind(Address.of(*taken.getsockname()), "--grpc")


@pytest.mark.slow
def test_with_tls_and_a_token_only_its_bearer_is_served(processes, small_model):
    certificate, key = write_certificate(processes.folder)
    (processes.folder / "token").write_text(TOKEN + "\n")
    processes.config(two_roles(small_model))
    assert "LAYERLINE_TOKEN" in processes.run("serve", "--grpc", "0.0.0.0:0", status=2).stderr
    options = ("--token-file", "token", "--tls-cert", certificate, "--tls-key", key)
    gateway = Gateway(processes, *options, tls=ssl.create_default_context(cafile=certificate))
    gateway.channel = grpc.secure_channel(
        gateway.grpc,
        grpc.ssl_channel_credentials(certificate.read_bytes()),
        [("grpc.enable_http_proxy", 0)],
    )
    request = rpc_request("small", distinct_input(0))
    stream = gateway.method("ModelStreamInfer", messages.StreamResponse, "stream_stream")
    for wrong in (None, TOKEN, f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer"):
        headers = {"authorization": wrong} if wrong else {}
        for path in ("/v2", "/v2/health/live", "/metrics", "/monitor/state", "/absent"):
            assert gateway.get(path, headers).headers["WWW-Authenticate"] == "Bearer"
        assert "token" in gateway.post("/classify", png(0), headers).error(401)
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            gateway.rpc_infer(request, metadata=list(headers.items()))
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            list(stream(iter([request]), metadata=list(headers.items())))
    right = {"authorization": f"Bearer {TOKEN}"}
    assert gateway.post("/classify", png(0), right | {"Host": "pi.test"}).status == 200
    assert gateway.post("/classify", png(0), right | {"Origin": "https://a.test"}).status == 403
    assert gateway.rpc_infer(request, metadata=list(right.items())).outputs
    assert TOKEN not in gateway.stop().stderr


def test_without_the_extra_the_command_says_what_to_install(processes, small_model):
    processes.config(two_roles(small_model))
    hiding = "import sys, layerline.cli.main as m; sys.modules['starlette'] = None; m.layerline()"
    said = processes.start("python", "-P", "-c", hiding, "serve").finish(2).stderr
    assert "needs the 'serve' extra" in said
