"""The search against brute force, which knows only how to forecast a whole layout."""

from dataclasses import replace
from itertools import combinations
from random import Random

import pytest

from layerline.core.values import LOSSY_CODECS
from layerline.planner.costs.estimates import in_kinds
from layerline.planner.costs.facts import BATCH, Chain, Fleet, Layer, Machine, Stage, nodes_of
from layerline.planner.costs.forecast import forecast
from layerline.planner.costs.parts import Costs
from layerline.planner.search.latency import quickest
from layerline.planner.search.search import SearchOptions, best_single_node, missing_memory, search
from layerline.planner.search.splits import sharded, tiled
from layerline.planner.search.throughput import pipeline
from support.fleets import MB, random_chain, random_fleet

CODECS = ("none", "q4")


def every_layout(costs, free, start=0, *, for_latency):
    chain = costs.chain
    if start == len(chain):
        yield ()
        return
    groups = [group for size in range(len(free)) for group in combinations(free, size + 1)]
    for stop in (cut for cut in chain.cuts if cut > start):
        for group in groups:
            stages = [tiled(costs, start, stop, group)] if for_latency else []
            for batch in (1,) if for_latency else (1, BATCH):
                if len(group) == 1 or not for_latency:
                    stages.append(Stage(start, stop, (group,), batch=batch))
                if chain.shardable.get(start) == stop:
                    stages.append(sharded(costs, start, group, batch))
            left = free if for_latency else [node for node in free if node not in group]
            for rest in every_layout(costs, left, stop, for_latency=for_latency):
                for stage in filter(None, stages):
                    for codec in CODECS if rest else CODECS[:1]:
                        yield (replace(stage, codec=codec), *rest)


def small_case(seed, layers, nodes):
    random = Random(seed)
    chain = random_chain(random, random.randint(2, layers))
    count = random.randint(2, nodes)
    fleet = random_fleet(random, chain, count, random.randint(1, count), (15 * MB, 110 * MB))
    return Costs(chain, fleet), sorted(fleet.nodes, key=lambda node: fleet.nodes[node].model_ms)


def brute_force(costs, nodes, for_latency):
    seen = (forecast(costs, each) for each in every_layout(costs, nodes, for_latency=for_latency))
    return [each for each in seen if each.fits]


@pytest.mark.parametrize(
    "seed", [*range(25), *(pytest.param(n, marks=pytest.mark.slow) for n in range(25, 150))]
)
def test_the_most_frames_a_second_equal_brute_force(seed):
    costs, nodes = small_case(seed, layers=4, nodes=3 if seed < 25 else 4)
    best = max((each.fps for each in brute_force(costs, nodes, False)), default=0)
    found = pipeline(costs, CODECS, (1, BATCH))
    assert (forecast(costs, found).fps if found else 0) == pytest.approx(best, rel=1e-5)
    assert found is None or forecast(costs, found).fits


@pytest.mark.parametrize(
    "seed", [*range(20), *(pytest.param(n, marks=pytest.mark.slow) for n in range(20, 200))]
)
def test_the_lowest_latency_equals_brute_force(seed, monkeypatch):
    # Balancing has no bearing on latency, and would take most of the brute force's time.
    monkeypatch.setattr("layerline.planner.costs.forecast._BALANCING_ROUNDS", 0)
    costs, nodes = small_case(seed, layers=3 if seed < 100 else 4, nodes=3)
    best = min((each.latency_ms for each in brute_force(costs, nodes, True)), default=0)
    found = quickest(costs, CODECS)
    assert (forecast(costs, found).latency_ms if found else 0) == pytest.approx(best, rel=1e-9)


@pytest.mark.parametrize("goal", ["throughput", "latency"])
@pytest.mark.parametrize("seed", range(3))
def test_a_large_plan_covers_the_model_fits_and_loses_nothing_unless_asked(seed, goal):
    random = Random(seed)
    chain = random_chain(random, 40, max_weights=25 * MB)
    plan = search(chain, random_fleet(random, chain, 10), SearchOptions(goal))
    ends = [cut for stage in plan.layout for cut in (stage.start, stage.stop)]
    assert (ends[0], ends[-1], ends[1:-1:2]) == (0, 40, ends[2::2])
    assert set(ends) <= set(chain.cuts)
    assert plan.forecast.fits
    assert LOSSY_CODECS.isdisjoint(stage.codec for stage in plan.layout)


def test_the_search_for_many_nodes_comes_near_the_exact_one(monkeypatch):
    def rates():
        for random in map(Random, range(4)):
            chain = random_chain(random, 14)
            costs = Costs(chain, random_fleet(random, chain, 6))
            yield forecast(costs, pipeline(costs, CODECS, (1,))).fps

    exact = list(rates())
    monkeypatch.setattr("layerline.planner.search.throughput._MAX_MOVES", 0)
    assert list(rates()) == pytest.approx(exact, rel=0.05)


def test_allowing_batches_never_makes_a_plan_slower():
    for random in map(Random, range(30)):
        chain = random_chain(random, 10, max_weights=30 * MB)
        fleet = random_fleet(random, chain, 4)
        allowed, barred = (search(chain, fleet, SearchOptions(batches=b)) for b in (True, False))
        assert allowed.forecast.fps >= 0.97 * barred.forecast.fps


def plain_chain(weights, sends=1000, **facts):
    layers = [
        Layer(f"l{n}", size, until=(f"l{n}",), sends={"none": sends}, **facts)
        for n, size in enumerate(weights)
    ]
    return Chain(tuple(layers), sends)


def fleet_of(chain, *nodes):
    """Each node is the time of a layer, its memory, and its megabits."""
    kinds = {
        (ms, memory, rate): Machine(rate, (ms,) * len(chain), (ms,) * len(chain), memory)
        for ms, memory, rate in nodes
    }
    return Fleet({f"n{n}": kinds[node] for n, node in enumerate(nodes)}, Machine(1e6))


def test_a_forecast_worked_by_hand():
    chain = plain_chain([MB, MB], sends=125_000)
    fleet = fleet_of(chain, (100, 10 * MB, 100), (50, 10 * MB, 100), (5, 10 * MB, 10))
    layout = (Stage(0, 1, (("n0", "n1"),)), Stage(1, 2, (("n2",),)))
    seen = forecast(Costs(chain, fleet), layout)
    assert (seen.fps, seen.bottleneck) == (pytest.approx(10), "n2")
    assert seen.nodes["n2"].bottleneck == "incoming link"
    assert (
        seen.nodes["n0"].busy.processor == seen.nodes["n1"].busy.processor == pytest.approx(100 / 3)
    )
    assert seen.latency_ms == pytest.approx(10 + 200 / 3 + 100 + 5 + 100)


def test_a_model_that_fits_every_node_is_not_cut():
    chain = plain_chain([MB] * 6)
    fleet = fleet_of(chain, *[(ms, 100 * MB, 100) for ms in (10, 20, 20, 40)])
    plan = search(chain, fleet, SearchOptions())
    assert [stage.parts for stage in plan.layout] == [(("n0", "n1", "n2", "n3"),)]
    assert plan.forecast.fps / best_single_node(
        chain, fleet, "throughput"
    ).forecast.fps == pytest.approx(2.25)


@pytest.mark.parametrize("goal", ["throughput", "latency"])
@pytest.mark.parametrize("straggler", [(500, 100 * MB, 100), (10, 100 * MB, 0.002)])
def test_a_node_that_would_hold_up_the_rest_is_left_out(goal, straggler):
    chain = plain_chain([MB] * 3, rows=56, reach=0.01)
    fleet = fleet_of(chain, straggler, *[(10, 100 * MB, 100)] * 3)
    assert sorted(nodes_of(search(chain, fleet, SearchOptions(goal)).layout)) == ["n1", "n2", "n3"]


def test_nodes_that_hold_shards_compute_too():
    chain = plain_chain([MB, 200 * MB], units=64)
    machine = Machine(100, (1000, 10), (1000, 10), 80 * MB)
    plan = search(chain, Fleet(dict.fromkeys("abcd", machine), Machine(1e6)), SearchOptions())
    assert [(stage.split, len(stage.nodes)) for stage in plan.layout] == [
        ("nodes", 4),
        ("shards", 4),
    ]


def test_tiles_run_a_picture_that_no_node_has_room_for():
    chain = plain_chain([MB], held=100 * MB, rows=64)
    plan = search(chain, fleet_of(chain, *[(10, 80 * MB, 100)] * 4), SearchOptions())
    assert [stage.split for stage in plan.layout] == ["tiles"]


def test_the_missing_memory_is_just_enough():
    chain = plain_chain([50 * MB] * 4)
    assert search(chain, fleet_of(chain, *[(10, 60 * MB, 100)] * 2), SearchOptions()) is None
    more = missing_memory(chain, fleet_of(chain, *[(10, 60 * MB, 100)] * 2))
    assert 40 * MB < more < 42 * MB
    assert search(chain, fleet_of(chain, *[(10, 60 * MB + more, 100)] * 2), SearchOptions())


def test_no_cut_is_made_that_the_initializer_could_not_keep_busy():
    chain = plain_chain([10 * MB] * 3)
    fleet = fleet_of(chain, (10, 21 * MB, 100), *[(10, 11 * MB, 100)] * 2)
    assert len(search(chain, fleet, SearchOptions()).layout) == 3
    plan = search(chain, replace(fleet, decode_ms=50), SearchOptions())
    assert (len(plan.layout), plan.forecast.fps) == (2, pytest.approx(20))


def test_nothing_is_lost_where_another_cut_does_as_well():
    big = Layer("big", 10 * MB, until=("big",), sends={"none": MB, "q8": 100, "q4": 100})
    chain = Chain((big, *plain_chain([MB, 10 * MB]).layers), 1000)
    machine = Machine(100, (10, 2, 9), (10, 2, 9), 15 * MB)
    fleet = Fleet(dict.fromkeys("ab", machine), Machine(1e6))
    assert [s.codec for s in search(chain, fleet, SearchOptions(lossy=True)).layout] == [
        "q8",
        "none",
    ]
    plan = search(chain, replace(fleet, decode_ms=20), SearchOptions(lossy=True))
    assert [stage.codec for stage in plan.layout] == ["none", "none"]


def test_equal_nodes_with_no_room_are_one_kind():
    machine = Machine(100, (1,), (1,), memory=50 * MB, own_memory=110 * MB)
    assert len(set(in_kinds(dict.fromkeys("abc", machine)).values())) == 1
