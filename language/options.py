"""What a caller may ask of one answer."""

import secrets
from dataclasses import asdict, fields, replace
from typing import Annotated, Any

from pydantic import ConfigDict, Field, ValidationError
from pydantic.dataclasses import dataclass

from ..core.values import Sampling
from ..errors import ConfigError

_Stop = Annotated[str, Field(min_length=1)]


class OptionError(ConfigError):
    def __init__(self, option: str, rule: str) -> None:
        super().__init__(f"{option} {rule}")
        self.option, self.rule = option, rule


class ContextError(ConfigError):
    """A prompt leaves no room for an answer."""

    def __init__(self, size: str, context: int) -> None:
        super().__init__(
            f"the prompt has {size}, but the context of {context:,} must hold it and its answer. "
            "Shorten it, or raise `context`."
        )


@dataclass(frozen=True, config=ConfigDict(allow_inf_nan=False))
class Options:
    """None leaves a setting to the model."""

    max_tokens: Annotated[int | None, Field(ge=1)] = None
    temperature: Annotated[float | None, Field(ge=0, le=100)] = None
    top_p: Annotated[float | None, Field(gt=0, le=1)] = None
    top_k: Annotated[int | None, Field(ge=0, le=2**31)] = None
    repetition_penalty: Annotated[float | None, Field(ge=0.01, le=100)] = None
    frequency_penalty: Annotated[float | None, Field(ge=-100, le=100)] = None
    presence_penalty: Annotated[float | None, Field(ge=-100, le=100)] = None
    seed: int | None = None
    stop: tuple[_Stop, ...] = ()
    thinking: bool | None = None

    def sampling(self, defaults: Sampling) -> Sampling:
        names = {field.name for field in fields(Sampling)}
        given = {key: value for key, value in asdict(self).items() if value is not None}
        given.setdefault("seed", secrets.randbits(64))
        if not defaults.temperature and ((self.top_p or 1) < 1 or self.top_k):
            given.setdefault("temperature", 1.0)  # Or they would do nothing.
        return replace(defaults, **{key: given[key] for key in names & given.keys()})


def read_options(stop: object = (), **others: Any) -> Options:
    stops: Any = [stop] if isinstance(stop, str) else stop or ()
    try:
        return Options(stop=stops, **others)
    except ValidationError as error:
        first = error.errors()[0]
        rule = first["msg"].partition(" ")[2]
        problem = f"{rule}, but it is {first['input']!r:.60}."
        raise OptionError(str(first["loc"][0]), problem) from None
