"""Options that several commands share."""

import functools
import logging
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias, get_args

import click

from ..cluster.config import Config
from ..cluster.entry import SIZE_WANTED, parse_size
from ..cluster.keys import keys_of
from ..cluster.load import DEFAULT_CONFIG, load_config
from ..core.values import Precision
from ..errors import ConfigError
from .terminal import start_log

Command: TypeAlias = Callable[..., int | None]

key_option = click.option("--key", metavar="FILE", help="The cluster's key file.")
insecure_option = click.option(
    "--insecure", is_flag=True, help="Do without a key, on a network that you trust."
)
debug_option = click.option("-d", "--debug", is_flag=True, help="Log each frame.")
weights_option = click.option(
    "--weights", metavar="imagenet|random|FILE", help="For a built-in or keras: model."
)
trust_option = click.option(
    "--trust-model-code",
    is_flag=True,
    help="Let a model's own code run: a repository's, a .pt2 file's, or a Keras Lambda layer.",
)
draft_option = click.option(
    "--draft", metavar="MODEL|lookup", help="What guesses a language model's next tokens."
)
labels_option = click.option("--labels", metavar="FILE", help="The names of the classes.")
min_score_option = click.option(
    "--min-score",
    type=float,
    metavar="SCORE",
    help="Leave out what scores lower.  [default: 0.25 for boxes]",
)
classes_option = click.option(
    "--classes", multiple=True, metavar="NAME,...", help="Only these, by name or number."
)
frames_option = click.option(
    "--frames", type=click.IntRange(min=1), metavar="N", help="Stop after this many frames."
)
_wait_option = partial(click.option, "--wait", type=click.FloatRange(min=0), metavar="SECONDS")
wait_option = _wait_option(help="How long to wait for a missing node.  [default: 60]")
feed_wait_option = _wait_option(
    help="How long to wait for a missing node or camera.  [default: 60; with a camera, for ever]"
)


def read_size(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    size = None if text is None else parse_size(text)
    if text is not None and size is None:
        raise click.BadParameter(f"'{text}' is not {SIZE_WANTED}.")
    return size


def with_config(command: Command) -> Command:
    """Add --config and the options that override it. The command gets the loaded `config`.

    Any option of the command that has a key's name, such as --labels, overrides that key.
    """

    @click.option(
        "--config",
        default=DEFAULT_CONFIG,
        show_default=True,
        metavar="FILE",
        help="The cluster's file.",
    )
    @click.option("--model", metavar="MODEL", help="A model in place of the config's.")
    @weights_option
    @click.option(
        "--precision", type=click.Choice(get_args(Precision)), help="In place of the config's."
    )
    @click.option("--calibration", metavar="SOURCE", help="The frames that set int8's ranges.")
    @trust_option
    @key_option
    @insecure_option
    @debug_option
    @functools.wraps(command)
    def wrapper(config: str, debug: bool, trust_model_code: bool, **options: Any) -> int | None:
        start_log(
            logging.DEBUG if debug else logging.INFO, stamped=debug or not sys.stderr.isatty()
        )
        overrides = {name: options.pop(name) for name in keys_of(Config) if name in options}
        score, classes = options.pop("min_score", None), options.pop("classes", None) or None
        loaded = replace(load_config(config, **overrides), min_score=score, classes=classes)
        may_be_int8 = loaded.precision == "int8" or options.get("min_agreement") is not None
        if overrides["calibration"] and not may_be_int8:
            raise ConfigError("--calibration is only for int8. Add --precision int8.")
        return command(replace(loaded, trust_model_code=trust_model_code), **options)

    return wrapper
