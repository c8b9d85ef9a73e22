"""`--monitor`: the page and the metrics beside a run."""

from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack

import click

from ..errors import MissingExtraError
from ..initializer import blocking
from ..initializer.pipeline import Pipeline
from ..sources.feed import Feed
from .terminal import say

_DEFAULT_PORT = 8000

monitor_option = click.option(
    "--monitor",
    metavar="ADDRESS",
    help="Serve the monitor page and /metrics here, such as 127.0.0.1:8000.",
)


def open_monitor(
    resources: ExitStack, text: str, feed: Feed | None = None
) -> Callable[[Pipeline], None]:
    """It listens at once, so that a mistake shows before the model loads. Give it the pipeline."""
    try:
        from ..gateway.access import read_access
        from ..gateway.app import guarded_app
        from ..gateway.listening import bind, parse_address, serving_http, url_of
        from ..gateway.monitor.routes import PUBLIC, monitor_routes
        from ..gateway.registry import Registry, name_of
    except ModuleNotFoundError:
        raise MissingExtraError("--monitor", "serve") from None

    address, registry = parse_address(text, "--monitor", _DEFAULT_PORT), Registry()
    app = guarded_app(monitor_routes(registry), read_access([address]), PUBLIC)
    listener = resources.enter_context(bind(address, "--monitor"))
    server = AsyncExitStack()
    blocking.run(server.enter_async_context(serving_http(app, listener, goodbye_s=1)))
    resources.callback(lambda: blocking.run(server.aclose()))
    say(f"Monitor: {url_of(listener, None)}")

    async def show(pipeline: Pipeline) -> None:
        registry.add(name_of(pipeline.config.model), pipeline, feed)

    return lambda pipeline: blocking.run(show(pipeline))
