"""Network cameras: RTSP, and MJPEG over HTTP."""

import os
import re
import string
from threading import Event
from urllib.parse import quote, unquote_to_bytes, urlsplit

from ...core.passwords import USERINFO, mask
from ...errors import ConfigError
from .capture import capture
from .source import Loaders

_RTSP = {"rtsp_transport": "tcp", "allowed_media_types": "video"}  # UDP loses parts of frames.
_HTTP = {"http_proxy": ""}  # Or FFmpeg takes a proxy from the environment, even for the LAN.
_TLS = {"tls_verify": "0"}  # Cameras sign their own certificates.
_OPTIONS = {"rtsp": _RTSP, "rtsps": _RTSP | _TLS, "http": _HTTP, "https": _HTTP | _TLS}

# FFmpeg spells the errno of a status, in RTSP too, as a four-character tag.
_UNAUTHORIZED = int.from_bytes(b"\xf8401", "little")
_FORBIDDEN = int.from_bytes(b"\xf8403", "little")
_REMEDIES = {
    _UNAUTHORIZED: "the user name or password is wrong or missing. "
    "They go before the host, as in USER:PASSWORD@HOST",
    _FORBIDDEN: "the camera forbids access. Check the password and the user's rights",
}


class Stream:
    def __init__(self, spec: str) -> None:
        scheme, _, rest = spec.strip().partition("://")
        self._scheme = scheme.lower()
        self._url = _escaped(f"{self._scheme}://{rest}")
        self.name = mask(self._url)
        if self._scheme not in _OPTIONS:
            raise ConfigError(
                f"Cannot read {self.name} - a stream starts with rtsp://, rtsps://, http:// or "
                "https://. Give a file by its path."
            )
        host = _host(self._url)
        if host is None:
            # Not quoted: what stands in the port's place is often a password.
            raise ConfigError(
                f"The {self._scheme}:// source has no valid host and port. "
                f"A stream looks like {self._scheme}://USER:PASSWORD@HOST:PORT/PATH."
            )
        if self._scheme == "rtsps":
            _exempt_from_proxy(host)

    def connect(self, closed: Event) -> Loaders:
        return capture(self._url, options=_OPTIONS[self._scheme], remedies=_REMEDIES)


def _escaped(url: str) -> str:
    """The URL with its user and password percent-encoded, whether or not they already were."""

    def escape(userinfo: re.Match[str]) -> str:
        parts = (unquote_to_bytes(os.fsencode(part)) for part in userinfo.group("user", "password"))
        return ":".join(quote(part, safe="") for part in parts) + "@"

    return quote(os.fsencode(USERINFO.sub(escape, url, count=1)), safe=string.punctuation)


def _exempt_from_proxy(host: str) -> None:
    """FFmpeg's RTSP client hands no proxy option on to TLS, which then asks the environment."""
    if os.environ.get("http_proxy"):
        exempt = os.environ.get("no_proxy", "")
        os.environ["no_proxy"] = f"{exempt},{host}".lstrip(",")


def _host(url: str) -> str | None:
    """None if the host or the port is not valid."""
    try:
        parts = urlsplit(url)
        return parts.hostname if parts.port != 0 else None
    except ValueError:
        return None
