"""`layerline deploy ansible --initializer`: the line that a host's service will run."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click
from click.core import ParameterSource

from ..cluster.config import Config
from ..core.passwords import mask
from ..core.values import Address
from ..deploy.ansible.initializer import (
    RESULTS,
    Initializer,
    pack_initializer,
    require_place_for_results,
)
from ..deploy.ansible.inventory import require_host
from ..errors import ConfigError
from ..results.mqtt.broker import PASSWORD_VARIABLE, read_broker
from .feed import initializer as command
from .terminal import say

_DEFAULT_KEEP = "1GB"
_OF_THE_ROLLOUT = ("config", "model", "weights", "trust_model_code", "key", "insecure")


def read_initializer(config: Config, host: str, line: str) -> Initializer:
    """The line is read by the initializer's own command, so that its mistakes show here."""
    try:
        address = Address.parse(host)
        context = command.make_context("initializer", shlex.split(line), help_option_names=[])
    except ValueError as error:
        raise ConfigError(f"--initializer: {mask(str(error))}") from None
    except click.UsageError as error:
        raise ConfigError(f"--initializer: {mask(error.format_message())}") from None
    require_host(address)
    values, options = context.params, []
    for option in command.params:
        name = option.name or ""
        if name != "sources" and context.get_parameter_source(name) is not ParameterSource.DEFAULT:
            _require_fit_for_service(name, option.opts[-1], values[name])
            options += _as_arguments(name, option.opts[-1], values[name])

    has_files = values["output"] not in (None, "-") or values["save_tensors"] or values["annotate"]
    if values["keep"] and not has_files:
        raise ConfigError(
            "--initializer: --keep limits --output FILE, --annotate or --save-tensors. Name one."
        )
    is_keep_unasked = bool(has_files and not values["keep"])
    options += ["--append"] * bool(has_files) + [f"--keep={_DEFAULT_KEEP}"] * is_keep_unasked
    config = replace(
        config,
        labels=Path(values["labels"]) if values["labels"] else config.labels,
        min_score=values["min_score"],
        classes=values["classes"] or None,
    )
    service = pack_initializer(config, address.host, values["sources"], options)
    if is_keep_unasked:
        say(
            f"The service deletes its oldest output in {RESULTS} beyond {_DEFAULT_KEEP}. "
            "For another size, add --keep SIZE to its options."
        )
    return replace(service, is_keep_unasked=is_keep_unasked)


def _require_fit_for_service(name: str, flag: str, value: Any) -> None:
    if name in _OF_THE_ROLLOUT:
        raise ConfigError(f"--initializer: give {flag} to `layerline deploy ansible` itself.")
    if name in ("resume", "overwrite"):
        raise ConfigError(
            f"--initializer: leave out {flag}. A service that starts again adds to its results."
        )
    if name == "trace":
        raise ConfigError(
            "--initializer: leave out --trace. A trace cannot be added to, so the service "
            "would not start a second time. --timings puts each hop's times in the results."
        )
    if name == "monitor":
        raise ConfigError(
            "--initializer: leave out --monitor. A rollout does not install the 'serve' extra, "
            "so the service would not start. --mqtt tells what it sees."
        )
    if name in ("output", "save_tensors", "annotate", "stats"):
        require_place_for_results(flag, str(value))


def _as_arguments(name: str, flag: str, value: Any) -> list[str]:
    if name in ("labels", "append"):
        return []
    if name == "keep":
        return [f"{flag}={value // 1000}kB"]
    if name == "mqtt":
        return [f"{flag}={_with_password(value)}"]
    values = value if isinstance(value, tuple) else (value,)
    return [flag if each is True else f"{flag}={each}" for each in values]


def _with_password(url: str) -> str:
    """The service has not our environment. Its arguments are in a file that only it may read."""
    broker = read_broker(url)
    if not (broker.user and broker.password):
        if broker.user:
            say(f"--mqtt names a user, but {PASSWORD_VARIABLE} is not set: it gets no password.")
        return url
    login = f"{quote(broker.user, safe='')}:{quote(broker.password, safe='')}"
    return f"{broker.scheme}://{login}@{url.strip().rpartition('@')[2]}"
