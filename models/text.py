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
        self._tokenizer.enable_truncation(settings.max_tokens)

    def encode(self, text: str) -> Tokens:
        whole = (self._settings.prompt + text).strip()
        start = whole[: _MOST_CHARACTERS * self.max_tokens]
        try:
            start.encode()
        except UnicodeError:
            raise FrameError("the text is not valid Unicode: it has a lone surrogate.") from None
        found = self._tokenizer.encode(start.lower() if self._settings.lower_case else start)
        if not found.ids:
            raise FrameError("the text is empty.")
        is_truncated = bool(found.overflowing) or len(start) < len(whole)
        return Tokens(np.array([found.ids], np.int64), is_truncated)


def require_tokenizers() -> None:
    if not find_spec("tokenizers"):
        raise MissingExtraError("A text embedder", "chat")
