"""From token ids to pieces of text that never have to be taken back."""

from collections.abc import Callable, Sequence

_UNFINISHED = "\ufffd"


class TextStream:
    """It holds text back while that ends in part of a character, or of a stop string."""

    def __init__(
        self, decode: Callable[[list[int]], str], stops: Sequence[str], before: Sequence[int] = ()
    ) -> None:
        self.has_stopped = False
        self._decode = decode
        self._stops = stops
        # A token's text can depend on the one before it, as with the space that begins a word.
        self._before = list(before)
        self._undecoded: list[int] = []
        self._held = ""

    def add(self, token: int) -> str:
        self._undecoded.append(token)
        text = self._new_text()
        if not text or text.endswith(_UNFINISHED):
            return ""
        self._before, self._undecoded = self._undecoded, []
        return self._release(text)

    def end(self) -> str:
        """What was held back, less a character that was cut off."""
        text = self._release(self._new_text().rstrip(_UNFINISHED))
        return text + self._held

    def _new_text(self) -> str:
        return self._decode(self._before + self._undecoded)[len(self._decode(self._before)) :]

    def _release(self, new: str) -> str:
        text = self._held + new
        if found := [at for stop in self._stops if (at := text.find(stop)) >= 0]:
            self.has_stopped, self._held = True, ""
            return text[: min(found)]
        starts = (n for n in range(len(text)) if any(s.startswith(text[n:]) for s in self._stops))
        sure = next(starts, len(text))
        self._held = text[sure:]
        return text[:sure]
