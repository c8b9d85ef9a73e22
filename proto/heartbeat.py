"""What a heartbeat tells: whether the link works, and how far the peer's clock is ahead.

Time is counted in the caller's own beats and not by a clock. A process that was paused, or
starved of CPU, then does not blame its peers for the silence.
"""

from collections import deque

from .faults import Fault

BEAT_S = 0.5
SILENT_BEATS = 6
STALLED_BEATS = 60

_SAMPLES = 40
"""Few enough that the clocks cannot drift apart by much in the time that they span."""


class _Flow:
    """One direction of the data stream."""

    def __init__(self) -> None:
        self._arrived = 0
        self._idle_beats = 0

    def is_stalled(self, sent: int, arrived: int) -> bool:
        moving = arrived >= sent or arrived > self._arrived
        self._idle_beats = 0 if moving else self._idle_beats + 1
        self._arrived = arrived
        return self._idle_beats >= STALLED_BEATS


class Liveness:
    def __init__(self) -> None:
        self.is_loading = False
        """Some releases of ONNX Runtime hold up the peer's heartbeats while they load a graph."""
        self._silent_beats = 0
        self._peer_received = self._peer_sent = self._received = 0
        self._outward, self._inward = _Flow(), _Flow()

    def answered(self, peer_received: int, peer_sent: int) -> None:
        self._silent_beats = 0
        self._peer_received, self._peer_sent = peer_received, peer_sent

    def beat(self, sent: int, received: int) -> Fault | None:
        """Call every BEAT_S, with the bytes sent and received on the data stream so far."""
        self._silent_beats = 0 if received > self._received else self._silent_beats + 1
        self._received = received
        if self._silent_beats > (STALLED_BEATS if self.is_loading else SILENT_BEATS):
            return Fault.SILENT
        stalls = (
            self._outward.is_stalled(sent, self._peer_received),
            self._inward.is_stalled(self._peer_sent, received),
        )
        return Fault.STALLED if any(stalls) else None


class PeerClock:
    def __init__(self) -> None:
        self.ahead_s: float | None = None
        """How far it is ahead of ours, give or take half of the quickest round trip."""
        self._asked: deque[float] = deque()
        self._samples: deque[tuple[float, float]] = deque(maxlen=_SAMPLES)

    @property
    def round_trip_s(self) -> float | None:
        """The median of the latest few."""
        latest = sorted(took for took, _ in list(self._samples)[-5:])
        return latest[len(latest) // 2] if latest else None

    def asked(self, now: float) -> None:
        self._asked.append(now)

    def answered(self, theirs: float, now: float) -> None:
        if self._asked:
            then = self._asked.popleft()
            self._samples.append((now - then, theirs - (then + now) / 2))
            self.ahead_s = min(self._samples)[1]
