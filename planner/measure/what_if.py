"""The hypothetical nodes of `--what-if`."""

import re
import shlex
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Any

from ...cluster.config import Config
from ...cluster.entry import SIZE_WANTED, parse_size
from ...cluster.limits import MAX_NODE_COUNT
from ...core.values import DEFAULT_PORT, Address
from ...errors import ConfigError, did_you_mean
from ..costs.estimates import in_kinds, sped_up
from ..costs.facts import Machine

_KEYS = ("like", "speed", "memory", "megabits")
_EXAMPLE = "Write it as 4, or as 4,like=pi1.local,speed=2,memory=2GB,megabits=1000."


@dataclass(frozen=True)
class ExtraNodes:
    """So many more nodes like one that is known, but for these figures."""

    count: int
    like: Address | None = None
    speed: float = 1.0
    memory: int | None = None
    megabits: float | None = None

    @classmethod
    def parse(cls, text: str) -> "ExtraNodes | None":
        """None if it does not begin with a count, and so names a file."""
        first, *pairs = (word.strip() for word in text.split(","))
        if not re.fullmatch(r"[+-]?[0-9]{1,9}", first):
            return None
        try:
            if not 1 <= int(first) <= MAX_NODE_COUNT:
                raise ValueError(f"the count must be from 1 to {MAX_NODE_COUNT}.")
            return cls(int(first), **dict(map(_figure, pairs)))
        except ValueError as error:
            raise ConfigError(f"--what-if {text}: {error}\n{_EXAMPLE}") from None

    def added_to(self, nodes: Mapping[Address, Machine]) -> dict[Address, Machine]:
        if self.like and self.like not in nodes:
            raise ConfigError(
                f"--what-if names {self.like}, but the nodes are {', '.join(nodes)}. Name one."
            )
        kinds = in_kinds(nodes)
        [(commonest, _)] = Counter(kinds.values()).most_common(1)
        machine = sped_up(kinds[self.like] if self.like else commonest, self.speed)
        machine = replace(
            machine,
            memory=self.memory or machine.memory,
            megabits=self.megabits or machine.megabits,
        )
        return with_new(nodes, machine, self.count)


def _figure(pair: str) -> tuple[str, Any]:
    key, _, value = map(str.strip, pair.partition("="))
    if key == "like":
        return key, Address.parse(value)
    if key == "memory":
        if (size := parse_size(value)) is None:
            raise ValueError(f"memory must be {SIZE_WANTED}.")
        return key, size
    if key not in _KEYS:
        raise ValueError(f"'{key}' is not one of {', '.join(_KEYS)}.{did_you_mean(key, _KEYS)}")
    if not re.fullmatch(r"[0-9]{0,6}\.?[0-9]{1,6}", value) or not float(value):
        raise ValueError(f"{key} must be a number above 0.")
    return key, float(value)


def with_new(
    nodes: Mapping[Address, Machine], machine: Machine, more: int
) -> dict[Address, Machine]:
    """Their names can never be looked up, so a plan with them reaches no stranger's machine."""
    names = (Address.of(f"new{number}.invalid", DEFAULT_PORT) for number in count(1))
    return {**nodes, **dict.fromkeys(islice((n for n in names if n not in nodes), more), machine)}


def adding_nodes(config: Config, more: int, like: Address) -> str:
    """The end of a sentence, with the command that plans for them as it stands."""
    if config.options is None:
        return f"add {more} more like {like}."
    options = [*config.options, *["--trust-model-code"] * config.trust_model_code]
    command = shlex.join(["layerline", "plan", *options, "--what-if", f"{more},like={like}"])
    return f"add nodes: `{command}` fits it."


def is_hypothetical(node: Address) -> bool:
    return node.host.endswith(".invalid")
