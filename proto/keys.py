"""The cluster's key: one self-signed certificate that is every member's identity and root."""

import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import ConfigError

MEMBER_NAME = "layerline"
"""The name in every certificate. Holding the key makes a member, whatever its address."""

_LARGEST_FILE = 64 * 1024


@dataclass(frozen=True)
class Key:
    certificate: bytes
    private: bytes = field(repr=False)


def read_key(path: Path | None) -> Key | None:
    if path is None:
        return None
    remedy = f"Copy the cluster's key there, or make a new one with `layerline keygen {path}`."
    try:
        with path.open("rb") as file:
            text = file.read(_LARGEST_FILE)
    except OSError as error:
        raise ConfigError(f"cannot read the key {path}: {error.strerror}. {remedy}") from None
    certificate, private = _block(text, b"CERTIFICATE"), _block(text, b"PRIVATE KEY")
    if not (certificate and private and _is_a_pair(path)):
        raise ConfigError(f"{path} is not a whole Layerline key. Move it away. {remedy}")
    return Key(certificate, private)


def _block(text: bytes, kind: bytes) -> bytes | None:
    match = re.search(rb"-----BEGIN %b-----.+?-----END %b-----" % (kind, kind), text, re.DOTALL)
    return match[0] + b"\n" if match else None


def _is_a_pair(path: Path) -> bool:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(path)
    except OSError:
        return False
    return True
