"""What the URL of --mqtt says."""

import os
import re
import socket
from dataclasses import dataclass, field
from urllib.parse import unquote, unquote_to_bytes, urlsplit

from ...core.passwords import USERINFO
from ...errors import ConfigError
from .topics import level

PASSWORD_VARIABLE = "LAYERLINE_MQTT_PASSWORD"

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_PREFIX = re.compile(r"[\w.-]+(/[\w.-]+)*", re.ASCII)
_MAX_CHARACTERS = 4096


@dataclass(frozen=True)
class Broker:
    scheme: str
    host: str
    port: int
    prefix: str
    user: str | None
    password: bytes | None = field(repr=False)

    @property
    def address(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}"


def read_broker(url: str) -> Broker:
    """No error quotes the URL: in a mistyped one, the password may be anywhere."""
    url, password = url.strip(), None
    if login := USERINFO.search(url):
        password = unquote_to_bytes(os.fsencode(login["password"]))
        url = url[: login.end("user")] + url[login.end("password") :]
    try:
        parts = urlsplit(url)
        host, port, user = parts.hostname, parts.port, unquote(parts.username or "")
        # These fail on what is no name or no text.
        is_valid = bool(host and host.encode("idna") + user.encode())
    except ValueError:
        is_valid = False
    if (
        not (is_valid and host and parts.scheme in _PORTS)
        or port == 0
        or len(url) > _MAX_CHARACTERS
    ):
        raise ConfigError(
            "--mqtt needs a broker's URL, as in mqtt://HOST or mqtts://USER@HOST:PORT/PREFIX."
        )
    prefix = parts.path.strip("/")
    if (prefix and not _PREFIX.fullmatch(prefix)) or "?" in url or "#" in url:
        raise ConfigError(
            "what follows the host in --mqtt is the start of the topics. Write it in ASCII "
            "letters, digits, dots, dashes and underscores, as in mqtt://HOST/home/shelf."
        )
    password = password or os.fsencode(os.environ.get(PASSWORD_VARIABLE, "")) or None
    if password and not user:
        raise ConfigError(
            f"--mqtt has a password, in its URL or in {PASSWORD_VARIABLE}, but no user. "
            f"Name one, as in {parts.scheme}://USER@HOST."
        )
    prefix = prefix or f"layerline/{level(socket.gethostname().partition('.')[0])}"
    return Broker(parts.scheme, host, port or _PORTS[parts.scheme], prefix, user or None, password)
