"""A checked cluster.yaml."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..core.values import Address, Batch, Codec, Fit, Layout, Order, Resize, Scores


@dataclass(frozen=True)
class Replicas:
    """The nodes that hold one part: their addresses, or how many a launcher should start."""

    addresses: tuple[Address, ...] = ()
    count: int = 0
    share: float = 1.0
    """This shard's or tile's size, relative to the others of its role."""


@dataclass(frozen=True)
class Role:
    name: str
    parts: tuple[Replicas, ...]
    """One entry for `nodes`; one for each of the `shards` or `tiles`."""
    until: tuple[str, ...] = ()
    """Empty for the role that runs the rest of the model."""
    tiled: bool = False
    compress: Codec = "none"
    batch: Batch = Batch()  # noqa: RUF009  It is frozen.

    @property
    def addresses(self) -> tuple[Address, ...]:
        return tuple(dict.fromkeys(address for part in self.parts for address in part.addresses))


WHOLE = Role("whole", (Replicas(count=1),))
"""For compiling a model where the cut does not matter."""

COUNTED_NODE = Address.of("127.0.0.1", 0)
"""How `hosts` knows a node that a role counts, and does not name."""


@dataclass(frozen=True)
class InputSettings:
    """The `input` key. None leaves a setting to the model."""

    size: tuple[int, int] | None = None
    fit: Fit | None = None
    crop: float | None = None
    resize: Resize | None = None
    order: Order | None = None
    layout: Layout | None = None
    scale: float | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None


@dataclass(frozen=True)
class HostSettings:
    """Settings of one node process. None leaves a setting to the node."""

    threads: int | None = None
    memory: int | None = None
    """In bytes."""
    device: str | None = None
    """`cpu` or `gpu:N`."""


@dataclass(frozen=True)
class Origin:
    """Where each key was written, so that errors found later can point at its line."""

    name: str = "config"
    lines: Mapping[tuple[str, ...], int] = field(default_factory=dict)

    def at(self, *keys: str) -> str:
        """`cluster.yaml:9: ` for the key, or for its nearest parent that was written."""
        for length in range(len(keys), 0, -1):
            if line := self.lines.get(keys[:length]):
                return f"{self.name}:{line}: "
        return ""


@dataclass(frozen=True)
class Config:
    model: str
    """A name such as `resnet18`, or a path that already leads there from the working folder."""
    roles: tuple[Role, ...]
    """In the file's order. The model decides the order in which they run."""
    weights: str | None = None
    input: InputSettings = InputSettings()
    scores: Scores = "raw"
    labels: Path | None = None
    outputs: tuple[str, ...] = ()
    """Inner layers to return beside the model's own outputs."""
    spares: tuple[Address, ...] = ()
    """The top-level `nodes` that no role names."""
    key: Path | None = None
    insecure: bool = False
    hosts: Mapping[str, HostSettings] = field(default_factory=dict)
    """By `default`, host or address."""
    origin: Origin = field(default_factory=Origin, compare=False)
    model_object: object = None
    """A model that a Python caller holds in memory. `model` is then only what to call it."""
    trust_model_code: bool = False
    """Whether code inside a model file may run. Only a flag sets it, never the file."""
    min_score: float | None = None
    classes: Iterable[str | int] | str | int | None = None
    """With `min_score`, which findings are wanted. Flags and keywords set them, as given."""

    @property
    def addresses(self) -> tuple[Address, ...]:
        working = (address for role in self.roles for address in role.addresses)
        return (*dict.fromkeys(working), *self.spares)

    @property
    def counted(self) -> int:
        """The nodes that the roles ask for by count, and not by address."""
        return sum(part.count for role in self.roles for part in role.parts)

    def settings_for(self, address: Address) -> HostSettings:
        """Each setting from the most specific entry that gives it."""
        merged = {}
        for name in ("default", address.host, address):
            entry = vars(self.hosts.get(name, HostSettings()))
            merged.update({key: value for key, value in entry.items() if value is not None})
        return HostSettings(**merged)
