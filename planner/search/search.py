"""The best layout for a goal."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ...core.values import LOSSY_CODECS, Address, Codec
from ...engine.memory import LEAN_TO_COPIED
from ..costs.facts import BATCH, Chain, Fleet, Goal, Layout, Stage, nodes_of
from ..costs.forecast import Forecast, forecast
from ..costs.parts import Costs
from . import groups
from .latency import quickest
from .simplify import WORTH_A_CODEC, merit, simplified
from .splits import replicated, sharded_on_all_nodes, with_heaviest_replicated
from .throughput import pipeline

EXACT_CODECS: tuple[Codec, ...] = ("none", "lossless")
ALL_CODECS: tuple[Codec, ...] = (*EXACT_CODECS, "q8", "q4")
"""Mildest first. `fp16` saves less than `q8`, and `q2` changes too many answers."""

_WORTH_TRYING_BATCHES = 0.02
"""What they must save of the whole model's time."""

_MAX_TO_ADD = 16

# Forecasts are not exact, and plainer layouts keep closer to theirs.
_GAIN_TO_CUT = 1.04
_GAIN_TO_SHARE = 1.15


@dataclass(frozen=True)
class SearchOptions:
    goal: Goal = "throughput"
    lossy: bool = False
    batches: bool = True
    harshest: Codec = ALL_CODECS[-1]
    """Of the codecs that `lossy` allows."""

    @property
    def codecs(self) -> tuple[Codec, ...]:
        return ALL_CODECS[: ALL_CODECS.index(self.harshest) + 1] if self.lossy else EXACT_CODECS


@dataclass(frozen=True)
class Plan:
    layout: Layout
    forecast: Forecast


def search(chain: Chain, fleet: Fleet, options: SearchOptions) -> Plan | None:
    """None if nothing fits."""
    costs, goal = Costs(chain, fleet), options.goal
    best = _best(costs, options)
    if best and any(stage.codec in LOSSY_CODECS for stage in best.layout):
        # Other cuts may do as well with nothing lost.
        exact = _best(costs, replace(options, lossy=False))
        if exact and WORTH_A_CODEC * merit(exact.forecast, goal) >= merit(best.forecast, goal):
            return exact
    return best


def best_single_node(chain: Chain, fleet: Fleet, goal: Goal) -> Plan | None:
    costs = Costs(chain, fleet)
    plans = _fitting(costs, [(Stage(0, len(chain), (kind[:1],)),) for kind in groups.kinds(fleet)])
    return max(plans, key=lambda plan: merit(plan.forecast, goal), default=None)


def missing_memory(chain: Chain, fleet: Fleet) -> int:
    """The least that every node would need on top, to within a megabyte or 2%."""
    whole = chain.need(0, len(chain)).lean + chain.frame_bytes(0, len(chain))
    low, high = (
        0,
        int(whole / LEAN_TO_COPIED) - min(m.memory - m.own_memory for m in fleet.nodes.values()),
    )
    while high - low > max(1e6, high / 50):
        more = (low + high) // 2
        low, high = (low, more) if _fits(chain, with_more_memory(fleet, more)) else (more, high)
    return high


def with_more_memory(fleet: Fleet, more: int) -> Fleet:
    richer = {m: replace(m, memory=m.memory + more) for m in set(fleet.nodes.values())}
    return replace(fleet, nodes={node: richer[machine] for node, machine in fleet.nodes.items()})


def extra_nodes_needed(chain: Chain, fleet: Fleet) -> int | None:
    """About how many more like the roomiest would make it fit. None if many would not."""
    roomiest = max(fleet.nodes.values(), key=lambda machine: machine.room)

    def fits(more: int) -> bool:
        nodes = {**fleet.nodes, **{Address(str(number)): roomiest for number in range(more)}}
        return _fits(chain, replace(fleet, nodes=nodes))

    if roomiest.room <= 0 or not fits(_MAX_TO_ADD):
        return None
    return 1 + bisect_left(range(1, _MAX_TO_ADD), True, key=fits)


def _fits(chain: Chain, fleet: Fleet) -> bool:
    return _most_frames(Costs(chain, fleet), SearchOptions(batches=False)) is not None


def _best(costs: Costs, options: SearchOptions) -> Plan | None:
    if options.goal == "latency":
        # The first tries few cuts, which may be too few to fill small nodes.
        found = quickest(costs, options.codecs) or pipeline(costs, options.codecs, (1,))
        best = next(_fitting(costs, [found]), None)
    else:
        best = _most_frames(costs, options)
    if best is None:
        return None
    layout = simplified(costs, best.layout, options.goal, options.codecs)
    plan = Plan(layout, forecast(costs, layout))
    if _batched(layout) < _batched(best.layout):
        # Its cuts were chosen for batches that it no longer has.
        plain = _best(costs, replace(options, batches=False))
        return _preferring(plan, plain, 1)
    return plan


def _batched(layout: Layout) -> int:
    return sum(stage.batch > 1 for stage in layout)


def _most_frames(costs: Costs, options: SearchOptions) -> Plan | None:
    batches = (1, BATCH) if options.batches and _gains_by_batches(costs) else (1,)
    cut = _fastest_of(costs, [pipeline(costs, options.codecs, batches)])
    whole = _fastest_of(costs, [_replicas(costs, batch) for batch in batches])
    best = _preferring(whole, cut, _GAIN_TO_CUT)
    shared = [
        *sharded_on_all_nodes(costs),
        *with_heaviest_replicated(costs, best.layout if best else ()),
    ]
    best = _preferring(best, _fastest_of(costs, shared), _GAIN_TO_SHARE)
    # Tiles never beat replicas, but each needs room for only a part of the picture.
    return best or _fastest_of(costs, [quickest(costs, options.codecs)])


def _gains_by_batches(costs: Costs) -> bool:
    return any(
        costs.time_before(machine, False, BATCH)[-1]
        < (1 - _WORTH_TRYING_BATCHES) * machine.model_ms
        for machine in costs.fleet.nodes.values()
    )


def _replicas(costs: Costs, batch: int) -> Layout | None:
    stage = replicated(costs, Stage(0, len(costs.chain), ((),), batch=batch), costs.fleet.nodes)
    return (stage,) if stage else None


def _preferring(plain: Plan | None, other: Plan | None, gain: float) -> Plan | None:
    if plain and other:
        return other if other.forecast.fps > gain * plain.forecast.fps else plain
    return plain or other


def _fastest_of(costs: Costs, layouts: Sequence[Layout | None]) -> Plan | None:
    plans = _fitting(costs, layouts)
    return max(plans, key=lambda p: (p.forecast.fps, -len(nodes_of(p.layout))), default=None)


def _fitting(costs: Costs, layouts: Sequence[Layout | None]) -> Iterator[Plan]:
    plans = (Plan(layout, forecast(costs, layout)) for layout in layouts if layout)
    return (plan for plan in plans if plan.forecast.fits)
