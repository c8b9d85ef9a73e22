"""One answer, as its caller reads it."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Literal, Self

from ..initializer.answers import Guess
from ..initializer.blocking import next_in
from ..initializer.pipeline import Pipeline
from ..initializer.schedule.sequence import Sequence
from .stream import TextStream


class _Writer:
    """The event loop's end. It does not refer to the Generation, so that a dropped one ends."""

    def __init__(self, sequence: Sequence, stream: TextStream, on_news: Callable[[], None]) -> None:
        self._on_news = on_news
        self.pieces: SimpleQueue[str | None] = SimpleQueue()
        self.started = self.first = self.last = time.perf_counter()
        self.tokens = 0
        self._sequence = sequence
        self._stream = stream

    def on_token(self, token: int) -> bool:
        self.tokens, self.last = self.tokens + 1, time.perf_counter()
        if self.tokens == 1:
            self.first = self.last
        text = "" if self._sequence.has_end_token else self._stream.add(token)
        if self._sequence.is_complete:
            text += self._stream.end()
        if text:
            self.pieces.put(text)
            self._on_news()
        return not self._stream.has_stopped

    def on_end(self, _: Future[None]) -> None:
        self.pieces.put(None)
        self._on_news()


class Generation:
    """Yields pieces of text as they come. The nodes work on whether or not it is read."""

    def __init__(
        self,
        pipeline: Pipeline,
        sequence: Sequence,
        stream: TextStream,
        guess: Guess | None,
        on_news: Callable[[], None],
    ) -> None:
        self._sequence = sequence
        self._stream = stream
        self._read: list[str] = []
        self._writer = _Writer(sequence, stream, on_news)
        self._future = pipeline.generate(sequence, self._writer.on_token, guess)
        self._future.add_done_callback(self._writer.on_end)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        if (piece := next_in(self._writer.pieces)) is not None:
            self._read.append(piece)
            return piece
        self._writer.pieces.put(None)
        if not self._future.cancelled():
            self._future.result()
        raise StopIteration

    def take(self) -> str | None:
        """As `next`, but it never waits: empty if there is nothing yet, and None at the end."""
        return "" if self._writer.pieces.empty() else next(self, None)

    @property
    def token_counts(self) -> tuple[int, int]:
        """Of the prompt, and of the answer so far."""
        return self._sequence.prompt_length, self._writer.tokens

    @property
    def text(self) -> str:
        """All of the answer, once it has ended."""
        for _ in self:
            pass
        return "".join(self._read)

    def close(self) -> None:
        """Ends the answer where it is."""
        self._future.cancel()

    __del__ = close

    @property
    def finish_reason(self) -> Literal["stop", "length"] | None:
        """None unless it ran to its end."""
        if self._sequence.has_end_token or self._stream.has_stopped:
            return "stop"
        return "length" if self._sequence.is_complete else None

    def figures(self) -> dict[str, float | None]:
        writer = self._writer
        rate = (writer.tokens - 1) / (writer.last - writer.first) if writer.tokens > 1 else None
        share = self._sequence.guesses.share
        wait_ms = (writer.first - writer.started) * 1000
        return {
            "prompt_tokens": self._sequence.prompt_length,
            "tokens": writer.tokens,
            "first_token_ms": round(wait_ms, 1) if writer.tokens else None,
            "tokens_per_second": rate and float(f"{rate:.4g}"),
            "draft_accepted": share and round(share, 3),
        }
