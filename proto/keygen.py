"""Making a key. Nodes never load this, nor the library that it needs."""

import os
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ..errors import ConfigError
from .keys import MEMBER_NAME, Key


def write_new_key(path: Path) -> None:
    """Only the owner can read the file, and an existing one is never replaced."""
    try:
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            key = new_key()
            file.write(key.certificate + key.private)
    except FileExistsError:
        raise ConfigError(
            f"{path} exists, and nodes may depend on it. Choose another name, or delete it first."
        ) from None
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}. Choose another place.") from None


def new_key() -> Key:
    private = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, MEMBER_NAME)])
    certificate = (
        x509.CertificateBuilder(name, name, private.public_key(), x509.random_serial_number())
        # A board with no clock battery boots in the past, and must still get in.
        .not_valid_before(datetime(1970, 1, 1, tzinfo=UTC))
        .not_valid_after(datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(MEMBER_NAME)]), critical=False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .sign(private, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    return Key(
        certificate.public_bytes(pem),
        private.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    )
