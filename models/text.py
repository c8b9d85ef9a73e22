"""How an embedder takes text."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from ..core.values import Array
from ..errors import FrameError, MissingExtraError

TOKEN_IDS = "input_ids"
"""An embedder's only input."""

_MOST_CHARACTERS = 100
"""For each token that is kept. The tokenizer would read all of a text, however long."""


@dataclass(frozen=True)
class TextInput:
    tokenizer: str
    """The content of a tokenizer.json."""
    max_tokens: int
    lower_case: bool = False
    prompt: str = ""
    """It goes before each text."""
    keeps_end: bool = False
    """Of a text that is too long, in place of its start."""


class Tokens(NamedTuple):
    ids: Array
    """One row."""
    is_truncated: bool


class TextEncoder:
    def __init__(self, settings: TextInput) -> None:
        require_tokenizers()
        from tokenizers import Tokenizer

        self.max_tokens = settings.max_tokens
        self._settings = settings
        self._tokenizer = Tokenizer.from_str(settings.tokenizer)
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(
            settings.max_tokens, direction="left" if settings.keeps_end else "right"
        )

    def encode(self, text: str) -> Tokens:
        whole = (self._settings.prompt + text).strip()
        most = _MOST_CHARACTERS * self.max_tokens
        kept = whole[-most:] if self._settings.keeps_end else whole[:most]
        try:
            kept.encode()
        except UnicodeError:
            raise FrameError("the text is not valid Unicode: it has a lone surrogate.") from None
        found = self._tokenizer.encode(kept.lower() if self._settings.lower_case else kept)
        if not found.ids:
            raise FrameError("the text is empty.")
        is_truncated = bool(found.overflowing) or len(kept) < len(whole)
        return Tokens(np.array([found.ids], np.int64), is_truncated)


def require_tokenizers() -> None:
    if not find_spec("tokenizers"):
        raise MissingExtraError("A text embedder", "chat")
