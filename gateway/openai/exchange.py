"""Sending one answer to its client: whole, or as server-sent events."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ...errors import FrameError, LayerlineError
from ...language.generation import Generation
from ..errors import RefusalError, stopping, without_folders
from ..served import Served
from .replies import Completion, Record

QUIET_S = 10.0
"""A stream with nothing to say sends a comment so often, so that proxies keep it open."""

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
]


@dataclass(frozen=True)
class Exchange:
    served: Served
    generation: Generation
    news: asyncio.Event
    """Set whenever the generation has more text, or has ended."""
    reply: Completion
    is_streamed: bool
    streams_usage: bool

    async def answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self.is_streamed:
            await self._stream(send)
            return
        text = ""
        while (more := await self._more()) is not None:
            text += more
        whole = json.dumps(self.reply.whole(text))
        await Response(whole, media_type="application/json")(scope, receive, send)

    async def _stream(self, send: Send) -> None:
        async def write(text: str, has_more: bool = True) -> None:
            await send({"type": "http.response.body", "body": text.encode(), "more_body": has_more})

        text = await self._more()  # Until the head is sent, an error can still have its status.
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        await write(_events(*self.reply.first_chunks()))
        try:
            while text is not None:
                await write(_events(self.reply.chunk(text)) if text else ": waiting\n\n")
                text = await self._more()
        except (RefusalError, asyncio.CancelledError) as error:
            refusal = error if isinstance(error, RefusalError) else stopping()
            await write(_events(refusal.in_openai_form()), has_more=False)
            return
        usage = [self.reply.usage_chunk()] * self.streams_usage
        last = _events(self.reply.chunk("", is_last=True), *usage)
        await write(f"{last}data: [DONE]\n\n", has_more=False)

    async def _more(self) -> str | None:
        """Empty after QUIET_S without any text, and None at the end."""
        try:
            if (text := self.generation.take()) == "":
                self.news.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.news.wait(), QUIET_S)
                text = self.generation.take()
        except LayerlineError as error:
            is_own = isinstance(error, FrameError)
            status = HTTPStatus.INTERNAL_SERVER_ERROR if is_own else HTTPStatus.SERVICE_UNAVAILABLE
            problem = without_folders(str(error), self.served.pipeline.config)
            raise RefusalError(status, problem) from None
        return text


def _events(*records: Record) -> str:
    return "".join(f"data: {json.dumps(record)}\n\n" for record in records)
