import logging
from threading import Condition

import pytest

from layerline.sources.feed import open_feed
from layerline.sources.live import capture


class Journal(logging.Handler):
    """What the sources log, and a way to wait for it."""

    def __init__(self):
        super().__init__()
        self.lines = []
        self._grown = Condition()

    def emit(self, record):
        with self._grown:
            self.lines.append(record.getMessage())
            self._grown.notify_all()

    def wait_for(self, words):
        with self._grown:
            found = self._grown.wait_for(lambda: any(words in line for line in self.lines), 60)
        assert found, self.lines


@pytest.fixture
def journal(caplog):
    caplog.set_level(logging.INFO, "layerline.sources")
    logger, handler = logging.getLogger("layerline.sources"), Journal()
    logger.addHandler(handler)
    yield handler
    logger.removeHandler(handler)


@pytest.fixture
def short_timeout(monkeypatch):
    monkeypatch.setattr(capture, "TIMEOUT_S", 1.5)


@pytest.fixture
def watch():
    """Opens live sources as an iterator of frames, and closes them after the test."""
    opened = []

    def watch(*specs, **options):
        opened.append(iter(open_feed(specs, **options)))
        return opened[-1]

    yield watch
    for frames in opened:
        frames.close()
