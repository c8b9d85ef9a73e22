"""An answer in OpenAI's forms: whole, or in chunks."""

import time
import uuid
from typing import Any, TypeAlias

from ...language.generation import Generation

Record: TypeAlias = dict[str, Any]


class Completion:
    """For /v1/completions."""

    PROMPT_FIELD = "prompt"
    _ID, _WHOLE, _CHUNK = "cmpl", "text_completion", "text_completion"

    def __init__(self, model: str, generation: Generation) -> None:
        self._generation = generation
        self._head = {
            "id": f"{self._ID}-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": model,
        }

    def whole(self, text: str) -> Record:
        choice = self._choice(self._all(text), is_last=True)
        return {**self._head, "object": self._WHOLE, "choices": [choice], "usage": self._usage()}

    def first_chunks(self) -> list[Record]:
        return []

    def chunk(self, text: str, is_last: bool = False) -> Record:
        return self._chunk([self._choice(self._some(text), is_last)])

    def usage_chunk(self) -> Record:
        return self._chunk([]) | {"usage": self._usage()}

    def _all(self, text: str) -> Record:
        return {"text": text}

    def _some(self, text: str) -> Record:
        return {"text": text}

    def _chunk(self, choices: list[Record]) -> Record:
        return {**self._head, "object": self._CHUNK, "choices": choices}

    def _choice(self, content: Record, is_last: bool) -> Record:
        reason = self._generation.finish_reason if is_last else None
        return {"index": 0, **content, "logprobs": None, "finish_reason": reason}

    def _usage(self) -> Record:
        prompt, answer = self._generation.token_counts
        return {
            "prompt_tokens": prompt,
            "completion_tokens": answer,
            "total_tokens": prompt + answer,
        }


class ChatCompletion(Completion):
    """For /v1/chat/completions."""

    PROMPT_FIELD = "messages"
    _ID, _WHOLE, _CHUNK = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def first_chunks(self) -> list[Record]:
        opening = {"delta": {"role": "assistant", "content": ""}}
        return [self._chunk([self._choice(opening, is_last=False)])]

    def _all(self, text: str) -> Record:
        return {"message": {"role": "assistant", "content": text, "refusal": None}}

    def _some(self, text: str) -> Record:
        return {"delta": {"content": text} if text else {}}
