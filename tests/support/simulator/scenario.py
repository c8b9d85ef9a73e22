"""A random cluster, and the frames that its initializers will send."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from layerline.core.values import (
    INITIALIZER,
    Address,
    Batch,
    Deployment,
    Edge,
    Part,
    Placement,
    Slice,
)

VALUE_BYTES = 4
AMPLE_BYTES = 100_000
AMPLE_FRAMES = 256


class Flaw(Enum):
    FAILS = auto()
    CRASHES = auto()
    OVERSIZED = auto()


class Frame(NamedTuple):
    scale: int
    flaw: Flaw | None = None
    flawed_part: int | None = None


@dataclass(frozen=True)
class Layout:
    """A deployment and its placement. Each part makes one tensor, and so does the initializer."""

    edges: tuple[Edge, ...]
    sizes: dict[int, int]
    placement: Placement
    spares: tuple[Address, ...]
    batches: tuple[Batch, ...]
    costs: tuple[float, ...]
    """Each part's time, as a share of its machine's `step_s`."""

    @cached_property
    def deployment(self):
        parts = (Part(str(index), Slice(""), batch=each) for index, each in enumerate(self.batches))
        return Deployment("deployment", tuple(parts), self.edges, inputs=(), outputs={})

    @cached_property
    def sources(self):
        return {end: [e.source for e in self.edges if e.target == end] for end in self.sizes}

    def size(self, source, frame):
        if frame.flaw is Flaw.OVERSIZED and frame.flawed_part == source:
            return AMPLE_BYTES + VALUE_BYTES
        return self.sizes[source] * frame.scale

    def room_needed(self, part, frame):
        inputs = sum(self.size(source, frame) for source in self.sources[part])
        return max(inputs, self.size(part, frame))


class Machine(NamedTuple):
    max_frames: int
    max_bytes: int
    step_s: float
    slots: int = 0


class Workload(NamedTuple):
    """What one initializer does."""

    layout: Layout
    window: int
    frames: list[Frame]
    reading_s: float
    """What its consumer spends on each result."""

    @property
    def passes(self):
        return len(self.frames)


class Scenario(NamedTuple):
    machines: dict[Address, Machine]
    workloads: list[Workload]
    jitter: float
    """Without any, two parties that get in each other's way can stay in step for ever."""


def draw_scenario(chance):
    layouts = [_draw_layout(chance)]
    if chance.random() < 0.3:
        layouts.append(chance.choice((layouts[0], _on_shuffled_nodes(layouts[0], chance))))
    step_s = chance.choice((0.002, 0.002, 0.03, 0.03, 0.3, 0.3, 10))
    tightness = chance.choice((0, 0, 0.5, 1))
    machines = {
        address: _draw_machine(address, layouts, step_s, chance.random() < tightness, chance)
        for address in addresses_of(layouts[0])
    }
    workloads = [
        Workload(
            layout,
            window=chance.choice((1, 2, 3, 4, 8)),
            frames=_draw_frames(
                len(layout.placement), chance.randint(3, 18 // len(layouts)), chance
            ),
            reading_s=chance.choice((0, 0, 0, 10 * step_s)),
        )
        for layout in layouts
    ]
    return Scenario(machines, workloads, jitter=chance.choice((0, 0.1, 0.9)))


def _draw_layout(chance):
    roles, parts = [[INITIALIZER]], 0
    for _ in range(chance.choice((1, 2, 2, 3, 3, 4))):
        shards = chance.choice((1, 1, 1, 2, 2, 3)) if parts < 3 else 1
        roles.append(list(range(parts, parts + shards)))
        parts += shards
    roles.append([INITIALIZER])
    # An edge that skips a role is a skip connection, or an inner layer that is returned.
    flows = {
        (source, target)
        for earlier, sources in enumerate(roles)
        for later, targets in enumerate(roles)
        if later == earlier + 1 or (later > earlier and chance.random() < 0.15)
        for source in sources
        for target in targets
        if source != target
    }
    edges = tuple(Edge(str(source), source, target) for source, target in sorted(flows))
    sizes = {
        source: VALUE_BYTES * chance.choice((1, 2, 5, 20)) for source in range(INITIALIZER, parts)
    }
    spares = tuple(Address(f"spare{n}") for n in range(chance.choice((0, 0, 0, 1, 1, 2))))
    batches = tuple(
        Batch(chance.choice((1, 1, 2, 4)), chance.choice((0, 0, 20, 500))) for _ in range(parts)
    )
    costs = tuple(chance.choice((1, 1, 0.05)) for _ in range(parts))
    return Layout(edges, sizes, draw_placement(parts, chance), spares, batches, costs)


def draw_placement(parts, chance):
    nodes, placement = [], []
    sharing = chance.choice((0, 0.3, 0.7))
    for _ in range(parts):
        replicas = []
        for _ in range(chance.choice((1, 1, 1, 2, 2, 3))):
            if nodes and chance.random() < sharing:
                replicas.append(chance.choice(nodes))
            else:
                nodes.append(Address(f"node{len(nodes)}"))
                replicas.append(nodes[-1])
        placement.append(tuple(dict.fromkeys(replicas)))
    return tuple(placement)


def _on_shuffled_nodes(layout, chance):
    nodes = addresses_of(layout)
    moved = dict(zip(nodes, chance.sample(nodes, len(nodes)), strict=True)).get
    placement = tuple(tuple(map(moved, replicas)) for replicas in layout.placement)
    return replace(layout, placement=placement, spares=tuple(map(moved, layout.spares)))


def addresses_of(layout):
    working = {address for replicas in layout.placement for address in replicas}
    return [*sorted(working), *layout.spares]


def _draw_machine(address, layouts, step_s, is_tight, chance):
    step_s *= chance.choice((1, 1, 1, 0.3, 3))
    if not is_tight:
        return Machine(AMPLE_FRAMES, AMPLE_BYTES, step_s)
    one_frame = max(
        layout.room_needed(part, Frame(scale=1))
        for layout in layouts
        for part, replicas in enumerate(layout.placement)
        if address in replicas or address in layout.spares
    )
    max_frames = chance.choice((1, 2, AMPLE_FRAMES, AMPLE_FRAMES))
    return Machine(max_frames, int(one_frame * chance.uniform(1, 3)), step_s)


def _draw_frames(parts, count, chance):
    flawed = chance.choice((0, 0, 0.15))
    scales = chance.choice(((1,), (1, 1, 1, 2)))
    return [
        Frame(chance.choice(scales), chance.choice(list(Flaw)), chance.randrange(parts))
        if chance.random() < flawed
        else Frame(chance.choice(scales))
        for _ in range(count)
    ]
