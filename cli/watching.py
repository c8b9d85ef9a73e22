"""The options for a run that watches cameras for weeks."""

import math
from importlib.util import find_spec
from typing import Any

import click

from ..cluster.sizes import SIZE_WANTED, parse_size
from ..errors import ConfigError, MissingExtraError
from ..results.mqtt.broker import PASSWORD_VARIABLE, read_broker
from ..results.sinks.open import Sink
from ..sources.feed import Feed

_LEAST_FPS = 0.0001
_LEAST_KEPT = 10**6


def _checked_fps(_: Any, __: Any, fps: float | None) -> float | None:
    if fps is not None and not _LEAST_FPS <= fps < math.inf:
        raise click.BadParameter(f"it must be {_LEAST_FPS} or more, such as 5 or 0.2.")
    return fps


def _checked_size(_: Any, __: Any, text: str | None) -> int | None:
    if text is None:
        return None
    if (size := parse_size(text)) is None or size < _LEAST_KEPT:
        raise click.BadParameter(f"it must be {SIZE_WANTED}, and 1MB or more.")
    return size


fps_option = click.option(
    "--fps",
    type=float,
    callback=_checked_fps,
    metavar="N",
    help="At most this many frames a second from each source.",
)
mqtt_option = click.option(
    "--mqtt",
    metavar="URL",
    help="Tell mqtt[s]://[USER@]HOST[:PORT][/PREFIX] when a label appears or leaves. "
    f"The password goes in {PASSWORD_VARIABLE}.",
)
keep_option = click.option(
    "--keep",
    callback=_checked_size,
    metavar="SIZE",
    help="Delete the oldest results, pictures and tensors beyond this size in all.",
)


def open_events(url: str, feed: Feed) -> Sink:
    broker = read_broker(url)
    if feed.stills:
        raise ConfigError(
            f"--mqtt tells what comes and goes in a camera or a video, but {feed.stills[0].name} "
            "is a single frame. Use --output for those."
        )
    if not find_spec("paho"):
        raise MissingExtraError("--mqtt", "mqtt")
    from ..results.mqtt.sink import Events

    return Events(broker, feed)
