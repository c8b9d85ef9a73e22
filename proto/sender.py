"""The sending side of a link, as the code that decides sees it. outbox.py has the real one."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeAlias

from . import wire_pb2 as wire
from .framing import Encoded

Outgoing: TypeAlias = tuple[wire.TensorHead, Encoded]


class Sender(Protocol):
    """None of its methods waits."""

    def send(self, message: wire.Message) -> None: ...

    def send_tensors(self, tensors: Sequence[Outgoing]) -> None:
        """Those of one frame: the first may have to wait for the last."""

    def then(self, callback: Callable[[], None]) -> None:
        """Call back once all that is queued has been written, or lost with the stream."""


def send_by_link(
    tensors: Iterable[Outgoing], link_for: Callable[[wire.TensorHead], Sender | None]
) -> list[Sender]:
    """Each link gets its tensors at once, so that they can share a message. Returns those links.

    A tensor whose link is down is dropped: the initializer hears of the link, and replays.
    """
    by_link: dict[Sender, list[Outgoing]] = {}
    for tensor in tensors:
        if link := link_for(tensor[0]):
            by_link.setdefault(link, []).append(tensor)
    for link, together in by_link.items():
        link.send_tensors(together)
    return list(by_link)
