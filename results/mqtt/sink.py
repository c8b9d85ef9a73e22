"""Results as events, states and snapshots."""

import json
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from io import BytesIO
from threading import Lock
from typing import Any

from ...errors import ConfigError
from ...sources.feed import Feed
from ..drawing import annotated
from ..record import time_text
from ..result import Result
from .connection import Connection, PendingMessages
from .debounce import Presence
from .topics import OFF, OFFLINE, ON, ONLINE, Broker, Topics, digest, level

SILENCE_S = 60.0
"""A source with no result for this long is unavailable, whether it or the cluster is at fault."""
_SNAPSHOT_SIDE = 1280


@dataclass
class _Source:
    topics: Topics
    presence: Presence = field(default_factory=Presence)
    """Of labels as topics name them."""
    labels: dict[str, str] = field(default_factory=dict)
    """Those that have a topic, by their name there."""
    last_result: float | None = None
    clock: float = 0.0
    """Its own time, which goes on when a video starts over."""
    reading: float = 0.0
    frame: int = 0


class Events:
    """A sink. Writing only queues messages, so no state of the broker can hold up a frame."""

    def __init__(self, broker: Broker, feed: Feed) -> None:
        self._prefix = broker.prefix
        self._feed = feed
        self._lock = Lock()
        self._pending = PendingMessages()
        self._sources: dict[str, _Source] = {}
        self._left_on: set[str] = set()
        for camera in feed.cameras:
            self._source(camera)
        # The same after a restart, so that the broker drops the dead connection at once.
        client_id = f"layerline{digest(broker.prefix, *feed.cameras)}"
        self._connection = Connection(
            broker, client_id, self._pending, refresh=self._refresh, found_on=self._found_on
        )
        self._connection.open()

    def write(self, result: Result) -> None:
        if result.error is not None:
            return
        labels = _labels_in(result)
        name = result.source if self._feed.live else result.source.rpartition("#")[0]
        with self._lock:
            source = self._source(name)
            self._take_over_states(source, result)
            reading = result.sent_s if result.position_s is None else result.position_s
            source.clock += max(0, reading - source.reading)
            source.reading, source.frame = reading, result.frame
            source.last_result = time.monotonic()
            changes = source.presence.see(labels.keys(), source.clock)
            if changes.appeared and (snapshot := _snapshot(result)):
                self._pending.set(source.topics.snapshot, snapshot)
            for label in changes.left:
                self._publish_event(source, label, None, result.time)
            for label in changes.appeared:
                source.labels[label] = labels[label]
                self._publish_event(source, label, result, result.time)

    def close(self) -> None:
        with self._lock:
            for source in self._sources.values():
                source.last_result = None
                # What a camera sees is still there, for the next run. A recording's is over.
                for label in () if self._feed.live else sorted(source.presence.present):
                    self._publish_event(source, label, None, None)
        self._connection.close()

    def _source(self, name: str) -> _Source:
        if name not in self._sources:
            source = self._sources[name] = _Source(Topics(self._prefix, name))
            self._pending.set(*source.topics.snapshot_discovery())
        return self._sources[name]

    def _take_over_states(self, source: _Source, result: Result) -> None:
        """A label that an earlier run left on goes off, with an event, only if it is gone."""
        known, start = result.scoring.labels, source.topics.state("")
        for topic in [topic for topic in self._left_on if topic.startswith(start)]:
            self._left_on.remove(topic)
            label = topic.removeprefix(start)
            if label == level(label) and label not in source.labels:
                source.labels[label] = next((t for t in known.values() if level(t) == label), label)
                source.presence.assume(label)
                self._set_state(source, label, ON)
        for text in map(result.scoring.label, result.scoring.classes or ()):
            if level(text) not in source.labels:
                source.labels[level(text)] = text
                self._set_state(source, level(text), OFF)

    def _set_state(self, source: _Source, label: str, state: bytes) -> None:
        self._pending.set(*source.topics.label_discovery(source.labels[label]))
        self._pending.set(source.topics.state(label), state)

    def _publish_event(
        self, source: _Source, label: str, seen_in: Result | None, at: datetime | None
    ) -> None:
        event: dict[str, Any] = {
            "event": "appeared" if seen_in else "left",
            "source": source.topics.source,
            "label": source.labels[label],
            "frame": source.frame,
            "time": time_text(at or datetime.now(UTC)),
        }
        if seen_in:
            found = seen_in.findings.entries(1)
            best = next(item for item in found if level(item["label"]) == label)
            event |= {key: best[key] for key in ("score", "box") if key in best}
        self._set_state(source, label, ON if seen_in else OFF)
        self._pending.tell(source.topics.events, json.dumps(event).encode())

    def _found_on(self, topic: str) -> None:
        with self._lock:
            self._left_on.add(topic)

    def _refresh(self) -> None:
        timeout = SILENCE_S + 2 * self._feed.period
        with self._lock:
            for name, source in self._sources.items():
                last = source.last_result
                is_fresh = last is not None and time.monotonic() - last < timeout
                if self._feed.is_lost(name):
                    source.last_result, is_fresh = None, False  # Back only with a new result.
                self._pending.set(source.topics.status, ONLINE if is_fresh else OFFLINE)


def _labels_in(result: Result) -> dict[str, str]:
    """By their names in topics."""
    if (labels := result.findings.labels()) is None:
        raise ConfigError(
            "--mqtt tells of labels, but this model's outputs are neither boxes nor one row of "
            "scores. Use a detector or a classifier, or leave out --mqtt."
        )
    return {level(label): label for label in labels}


def _snapshot(result: Result) -> bytes | None:
    if result.picture is None:
        return None
    is_large = max(result.picture.size) > _SNAPSHOT_SIDE
    picture = annotated(result, within=(_SNAPSHOT_SIDE, _SNAPSHOT_SIDE) if is_large else None)
    picture.save(jpeg := BytesIO(), "JPEG", quality=80)
    return jpeg.getvalue()
