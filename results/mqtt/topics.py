"""The names of topics, and the messages by which Home Assistant discovers them."""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import cached_property, lru_cache

from ...release import VERSION

ONLINE, OFFLINE = b"online", b"offline"
ON, OFF = b"ON", b"OFF"

# All that Home Assistant allows in an id. None of it is special to MQTT.
_PLAIN = re.compile(r"[\w-]{1,64}", re.ASCII)
_SCHEME_AND_LOGIN = re.compile(r"^\w+://(?:[^/]*@)?")


@lru_cache(maxsize=4096)
def level(text: str) -> str:
    """Any text as one level of a topic. Where more than spaces is lost, a hash stands in."""
    spaceless = text.replace(" ", "_")
    return spaceless if _PLAIN.fullmatch(spaceless) else _hashed(text, text)


def digest(*texts: str) -> str:
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()[:12]


def _hashed(shown: str, whole: str) -> str:
    words = "_".join(re.findall("[A-Za-z0-9]+", shown))[:48]
    return f"{words}-{digest(whole)[:8]}".lstrip("-")


@dataclass(frozen=True)
class Topics:
    """Of one source."""

    prefix: str
    source: str

    @cached_property
    def base(self) -> str:
        if device := re.fullmatch(r"((?:pi)?camera):([0-9]+)", self.source):
            return f"{self.prefix}/{device[1]}_{device[2]}"
        name = _hashed(self._title, self.source) if "://" in self.source else level(self.source)
        return f"{self.prefix}/{name}"

    @property
    def status(self) -> str:
        return f"{self.base}/status"

    @property
    def events(self) -> str:
        return f"{self.base}/events"

    @property
    def snapshot(self) -> str:
        return f"{self.base}/snapshot"

    def state(self, label_level: str) -> str:
        return f"{self.base}/labels/{label_level}"

    def label_discovery(self, label: str) -> tuple[str, bytes]:
        state = self.state(level(label))
        return self._discovery(
            "binary_sensor", level(label), name=label, state_topic=state, device_class="occupancy"
        )

    def snapshot_discovery(self) -> tuple[str, bytes]:
        return self._discovery(
            "image",
            "snapshot",
            name="Snapshot",
            image_topic=self.snapshot,
            content_type="image/jpeg",
        )

    @property
    def _title(self) -> str:
        """A URL's host and path."""
        if "://" not in self.source:
            return self.source
        return _SCHEME_AND_LOGIN.sub("", self.source).partition("?")[0].rstrip("/")

    def _discovery(self, component: str, entity: str, **settings: str) -> tuple[str, bytes]:
        device = f"layerline_{digest(self.base)}"
        config = {
            **settings,
            "unique_id": f"{device}_{component}_{entity}",
            "availability": [{"topic": f"{self.prefix}/status"}, {"topic": self.status}],
            "availability_mode": "all",
            "device": {
                "identifiers": [device],
                "name": self._title,
                "manufacturer": "Layerline",
                "sw_version": VERSION,
            },
        }
        return f"homeassistant/{component}/{device}/{entity}/config", json.dumps(config).encode()
