"""What the broker has yet to get. It stays small however long the broker is away."""

from collections import deque
from collections.abc import Sequence
from threading import Lock
from typing import NamedTuple

MOST_EVENTS = 1000


class Message(NamedTuple):
    topic: str
    payload: bytes
    retain: bool


class Mailbag:
    """The latest value of each retained topic, and the latest events. For any thread."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._values: dict[str, bytes] = {}
        self._unsent: dict[str, None] = {}
        self._events: deque[Message] = deque(maxlen=MOST_EVENTS)
        self._overflow = 0

    @property
    def events_waiting(self) -> int:
        return len(self._events)

    def set(self, topic: str, payload: bytes) -> None:
        with self._lock:
            if self._values.get(topic) != payload:
                self._values[topic], self._unsent[topic] = payload, None

    def correct(self, topic: str, found: bytes) -> None:
        """Send its value again, unless that is what the broker was `found` to have."""
        with self._lock:
            if self._values.get(topic, found) != found:
                self._unsent[topic] = None

    def tell(self, topic: str, payload: bytes) -> None:
        with self._lock:
            self._overflow += len(self._events) == MOST_EVENTS
            self._events.append(Message(topic, payload, retain=False))

    def take(self) -> Message | None:
        """Values go first, so that an event finds its snapshot and state in place."""
        with self._lock:
            for topic in self._unsent:
                del self._unsent[topic]
                return Message(topic, self._values[topic], retain=True)
            return self._events.popleft() if self._events else None

    def start_over(self, unconfirmed: Sequence[Message]) -> None:
        """After a lost connection. The broker may have forgotten everything."""
        with self._lock:
            # Availability last, so that nothing counts as available with a stale state.
            in_order = sorted(self._values, key=lambda topic: topic.endswith("/status"))
            self._unsent = dict.fromkeys(in_order)
            events = [*(message for message in unconfirmed if not message.retain), *self._events]
            self._overflow += max(0, len(events) - MOST_EVENTS)
            self._events = deque(events, maxlen=MOST_EVENTS)

    def take_overflow(self) -> int:
        """How many events have given way to newer ones since the last call."""
        with self._lock:
            overflow, self._overflow = self._overflow, 0
            return overflow
