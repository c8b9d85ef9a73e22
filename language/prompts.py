"""From messages to a prompt's token ids."""

import re
import threading
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from tokenizers import Tokenizer

from ..errors import ConfigError
from ..models.language import ChatFormat
from .template import ChatTemplate

Message: TypeAlias = Mapping[str, str]

_ROLES = ("system", "user", "assistant")
_MARK = "\ufdd0"
"""Not a character, so no text has a use for it. It marks a control token as plain text."""


def as_messages(prompt: object) -> list[Message]:
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    if not isinstance(prompt, list | tuple) or not prompt:
        raise ConfigError(
            'a prompt is a string, or a list of one or more {"role": ..., "content": ...}, '
            f"but this is {prompt!r:.60}."
        )
    for number, message in enumerate(prompt):
        if not (
            isinstance(message, Mapping)
            and message.get("role") in _ROLES
            and isinstance(message.get("content"), str)
        ):
            raise ConfigError(
                f"message {number} needs a `role` ({', '.join(_ROLES)}) and a string as its "
                f"`content`, but it is {message!r:.80}."
            )
    return list(prompt)


class Prompts:
    """A message that spells a control token, such as the end of a turn, is still only text."""

    def __init__(self, tokenizer: Tokenizer, chat: ChatFormat, template: ChatTemplate) -> None:
        self._tokenizer = tokenizer
        self._variables = chat.variables
        self._template = template
        self._lock = threading.Lock()
        added = tokenizer.get_added_tokens_decoder().values()
        controls = sorted((token.content for token in added if token.special), key=len)
        self._control = re.compile(f"({'|'.join(map(re.escape, controls[::-1])) or '(?!)'})")

    def encode(self, messages: Iterable[Message], thinking: bool | None = None) -> list[int]:
        marked = [{"role": m["role"], "content": self._marked(m["content"])} for m in messages]
        variables = {**self._variables, "messages": marked, "add_generation_prompt": True}
        switch = {} if thinking is None else {"enable_thinking": thinking}
        text = self._template.render({**variables, "tools": None, **switch})
        text = text.encode(errors="replace").decode()  # Undecodable bytes of a command line.
        if _MARK not in text:
            return self._ids(text, is_plain=False)
        stretches = enumerate(self._control.split(text))
        return [i for n, part in stretches for i in self._ids(part, is_plain=n % 2 == 0)]

    def encode_text(self, text: str) -> list[int]:
        """With no template. Its writer may spell control tokens."""
        with self._lock:
            self._tokenizer.encode_special_tokens = False
            return list(self._tokenizer.encode(text.encode(errors="replace").decode()).ids)

    def _marked(self, text: str) -> str:
        return self._control.sub(lambda token: token[0][0] + _MARK + token[0][1:], text)

    def _ids(self, text: str, is_plain: bool) -> list[int]:
        with self._lock:
            self._tokenizer.encode_special_tokens = is_plain
            encoded = self._tokenizer.encode(text.replace(_MARK, ""), add_special_tokens=False)
        return list(encoded.ids)
