"""The models that a gateway serves, by name."""

from http import HTTPStatus
from pathlib import PurePath

from ..errors import did_you_mean
from ..initializer.pipeline import Pipeline
from ..sources.feed import Feed
from .bodies import Bodies
from .errors import RefusalError
from .served import Cache, Served


def name_of(model: str) -> str:
    """A built-in name as it is, `VGG16` for `keras:VGG16`, and a file's stem."""
    return PurePath(model.removeprefix("keras:")).stem


class Registry:
    """Only the loop may use it."""

    def __init__(self, max_body: int | None = None, cache_bytes: int | None = None) -> None:
        self.models: dict[str, Served] = {}
        self.stages: dict[str, str] = {}
        """How far each model is that is being loaded or changed."""
        self.bodies = Bodies(max_body)
        self.cache = Cache(cache_bytes) if cache_bytes else None

    def add(self, name: str, pipeline: Pipeline, feed: Feed | None = None) -> Served:
        self.models[name] = Served(name, pipeline, self.cache, feed)
        return self.models[name]

    def find(self, name: str, version: str = "") -> Served:
        if name not in self.models:
            if name in self.stages:
                raise RefusalError(HTTPStatus.SERVICE_UNAVAILABLE, f"'{name}' is still loading.")
            raise RefusalError(
                HTTPStatus.NOT_FOUND,
                f"unknown model '{name:.100}'.{did_you_mean(name[:100], self.models)} "
                f"Served here: {', '.join(self.models) or 'none'}.",
            )
        if version not in ("", "1"):
            raise RefusalError(
                HTTPStatus.NOT_FOUND, f"'{name}' has no version '{version:.100}', only version 1."
            )
        return self.models[name]

    def default(self) -> Served:
        """The one that has been served longest, so that loading another changes no answer."""
        if not self.models:
            raise RefusalError(HTTPStatus.NOT_FOUND, "no model is loaded.")
        return next(iter(self.models.values()))
