"""Finding passwords in URLs, as people really write them, and hiding them."""

import re

HIDDEN = "***"

# People paste passwords with raw @ / # and : in them, so a URL parser would cut in the wrong
# place. A password runs to the URL's last @, unless that @ is in the value of a parameter.
_HOST_THEN_PARAMETER = r"(?:[\w.-]+|\[[^\]]*\])(?::\d+)?[/?][^@\n]*="
_NEXT_URL = r"\s\S*://"
USERINFO = re.compile(
    rf"(?<=://)(?!{_HOST_THEN_PARAMETER})"
    rf"(?P<user>[^:/\[\n]*):(?P<password>(?:(?!{_NEXT_URL}).)*?)@"
    rf"(?=[^@\n]*(?:$|{_NEXT_URL})|{_HOST_THEN_PARAMETER})",
    re.MULTILINE,
)

_SECRET_PARAMETER = re.compile(
    r"(?P<name>pass?|passw(?:or)?d|passphrase|pwd?|token|secret|key|auth|sig|signature)="
    rf"(?!{re.escape(HIDDEN)}[:;,.)'\"]*(?:\s|$))"  # Masking twice must not eat punctuation.
    r"(?:(?!&[\w-]+=|_channel=)\S)+",  # Some recorders join their parameters with underscores.
    re.IGNORECASE,
)


def mask(text: str) -> str:
    """The text with the passwords of its URLs hidden. In doubt, it hides too much."""
    text = USERINFO.sub(rf"\g<user>:{HIDDEN}@", text)
    return _SECRET_PARAMETER.sub(rf"\g<name>={HIDDEN}", text)
