"""Plans on emulated boards: against their forecasts, and against what users would write."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from statistics import median
from typing import Any

from layerline.cluster.load import load_config
from layerline.planner.costs.estimates import usual_times
from layerline.planner.measure.records import read_records
from layerline.planner.plan import Planning
from layerline.sources.feed import open_feed
from reporting import Row

from .bed import Limits
from .scaling import Outcome, Setting
from .trial import trial
from .workload import Workload

Roles = dict[str, Any]

MIXED = (0.4, 0.2, 0.2, 0.1, 0.1)


@dataclass(frozen=True)
class Case:
    title: str
    model: str
    """An attribute of Setting."""
    cores: Sequence[float]
    megabits: int = 100
    memory: int | None = None
    """In MB."""
    lossy: bool = False
    share_of_sum: float | None = None
    """The bar against all that the boards do on their own."""
    seconds: float = 8
    warm_up: int = 8
    """Frames for each board, in which the window and the replicas' shares settle."""

    def __call__(self, setting: Setting) -> Outcome:
        work, out = getattr(setting, self.model), Outcome()
        limits = [Limits(cores, self.megabits) for cores in self.cores]
        hosts = {"hosts": {"default": {"memory": f"{self.memory}MB"}}} if self.memory else {}
        timing = {"warm_up": self.warm_up * len(limits), "seconds": self.seconds}
        with trial(setting.folder, len(limits), work) as run:
            options = ["--remeasure", *["--lossy"] * self.lossy]
            planned, figures = run.plan({"nodes": run.nodes, **hosts}, limits, *options)
            run.layerline("plan", planned, self.lossy, **timing)
            forecasts = run.forecasts("plan", planned, limits)
            rivals = dict(_rivals(work, run.nodes, hosts, figures))
            distinct = {n: roles for n, roles in rivals.items() if roles != planned["roles"]}
            for name, roles in distinct.items():
                has_replicas = any(len(role.get("nodes", ())) > 1 for role in roles.values())
                quick = {} if has_replicas else {"warm_up": 3, "seconds": 5}
                run.layerline(name, {"roles": roles, **hosts}, **timing | quick)
            if self.share_of_sum:
                run.direct("sum", len(limits), seconds=self.seconds)
            got = run.measure(limits, distinct)
        fps, listed = got["plan"].fps, ", ".join(f"{each:.3g}" for each in forecasts)
        out.rows.append(Row(f"{self.title}: {_shape(planned['roles'])}", f"{fps:.3g} frames/s"))
        _near(out, f"… against the median of the forecasts {listed}", fps / median(forecasts))
        if rivals:
            best = max(rivals, key=lambda name: got.get(name, got["plan"]).fps)
            same = " (the same layout)" * (best not in distinct)
            out.at_least(f"… against {best}{same}", fps / got.get(best, got["plan"]).fps, 0.9)
        if self.share_of_sum:
            out.at_least(
                "… against the sum of the boards' direct rates",
                fps / got["sum"].fps,
                self.share_of_sum,
            )
        if self.memory:
            peak = max(node["peak_rss_mb"] for node in got["plan"].stats["nodes"])
            bar = f"at most {self.memory} MB"
            out.rows.append(
                Row("… the highest peak RSS", f"{peak:.0f} MB", bar, peak <= self.memory)
            )
        return out


def vit(setting: Setting) -> Outcome:
    """From `model` and `nodes` alone. The one board to compare with has no memory limit."""
    out, limits, memory = Outcome(), [Limits(0.19)] * 8, 220
    works = {"float32": setting.vit, "int8": setting.vit_int8}
    hosts, plans, forecasts = {"default": {"memory": f"{memory}MB"}}, {}, {}
    with trial(setting.folder, len(limits), setting.vit) as run:
        run.direct("one", 1, seconds=12)
        run.direct("all", len(limits), seconds=10)
        for name, work in works.items():
            config = {**work.model, "nodes": run.nodes, "hosts": hosts}
            plans[name], _ = run.plan(config, limits, "--remeasure")
            run.layerline(name, plans[name], name == "int8", work, warm_up=32, seconds=25)
            forecasts[name] = run.forecasts(name, plans[name], limits)
        got = run.measure(limits)
    out.rate("ViT-base on one board with no memory limit, ONNX Runtime directly", got["one"].fps)
    out.rate("… and on 8 such boards at once", got["all"].fps)
    for name, planned in plans.items():
        fps, listed = got[name].fps, ", ".join(f"{each:.3g}" for each in forecasts[name])
        out.rate(f"ViT-base in {name}, 8 boards of {memory} MB: {_shape(planned['roles'])}", fps)
        out.at_least("… against the one board", fps / got["one"].fps, 7)
        what = f"… against the median of the forecasts {listed}"
        _near(out, what, fps / median(forecasts[name]), 0.1 if name == "float32" else 0.15)
    exact, lowered = (work.expected.argmax(axis=-1) for work in works.values())
    out.rows.append(Row("… the same top class as float32", f"{(exact == lowered).mean():.1%}"))
    peak = max(node["peak_rss_mb"] for name in works for node in got[name].stats["nodes"])
    bar = f"at most {memory} MB"
    out.rows.append(Row("… the highest peak RSS, in both", f"{peak:.0f} MB", bar, peak <= memory))
    return out


def poor_boards(setting: Setting) -> Outcome:
    out, limits = Outcome(), [*map(Limits, MIXED), Limits(0.02), Limits(0.2, 2)]
    added = {"none": [], "A board of 0.02 core": [5], "A board with 2 Mbit/s": [6]}
    with trial(setting.folder, len(limits), setting.resnet) as run:
        run.plan({"nodes": run.nodes}, limits, "--remeasure")
        plans = {}
        for name, more in added.items():
            nodes = [*run.nodes[:5], *(run.nodes[number] for number in more)]
            plans[name], _ = run.plan({"nodes": nodes}, limits)
            run.layerline(name, plans[name], warm_up=40, seconds=10)
        got = run.measure(limits)
    for name in list(added)[1:]:
        fate = "left out" if "nodes" in plans[name] else "used"
        out.at_least(
            f"{name} added to the mixed ones ({fate})", got[name].fps / got["none"].fps, 0.95
        )
    return out


def latency(setting: Setting) -> Outcome:
    out, limits = Outcome(), [Limits(0.2)] * 4
    with trial(setting.folder, len(limits), setting.vgg) as run:
        planned, _ = run.plan({"nodes": run.nodes}, limits, "--remeasure", "--goal", "latency")
        run.layerline("plan", planned, window=1, warm_up=2, seconds=6)
        taken = run.measure(limits)["plan"].latency_ms
    promised = planned["forecast"]["latency_ms"]
    out.rows.append(
        Row(f"VGG16, 4 boards, for latency: {_shape(planned['roles'])}", f"{taken:,.0f} ms")
    )
    _near(out, f"… against the forecast, {promised:,.0f}", taken / promised)
    return out


def _near(out: Outcome, what: str, ratio: float, within: float = 0.15) -> None:
    figure = f"{ratio:.2f}×"  # noqa: RUF001
    out.rows.append(Row(what, figure, f"within {within:.0%}", abs(ratio - 1) <= within))


def _shape(roles: Roles) -> str:
    def size(role: Mapping[str, Any]) -> str:
        split = next(key for key in ("nodes", "shards", "tiles") if key in role)
        return f"{len(role[split])}{f' {split}' * (split != 'nodes')}"

    return " + ".join(map(size, roles.values())) + " replicas" * (list(roles) == ["whole"])


def _rivals(
    work: Workload, nodes: list[str], hosts: Mapping[str, Any], figures: Path
) -> Iterator[tuple[str, Roles]]:
    """Those that fit the boards' memory. The first board is the fastest."""
    settings = {**work.model, **hosts, "insecure": True}
    frame = next(iter(open_feed([str(work.typical_frame)])))
    planning = Planning(load_config({**settings, "nodes": nodes}), frame)
    records, chain = read_records(figures, planning.chain), planning.chain
    machines = {node: record.machine for record in records.machines for node in record.addresses}
    fleet = planning.fleet({node: machines[node] for node in nodes}, records.initializer)

    def even(amounts: Sequence[float]) -> Roles:
        before = [0, *accumulate(amounts)]
        inner, marks = chain.cuts[1:-1], [before[-1] * n / len(nodes) for n in range(1, len(nodes))]
        cuts = sorted({min(inner, key=lambda cut: abs(before[cut] - mark)) for mark in marks})
        ends = [{"until": list(chain.layers[cut - 1].until)} for cut in cuts]
        return {f"r{n}": {**end, "nodes": [nodes[n]]} for n, end in enumerate([*ends, {}])}

    layouts = {
        "whole-model replicas": {"whole": {"nodes": nodes}},
        "one node": {"whole": {"nodes": nodes[:1]}},
        "an even split of the work": even(usual_times(chain)),
        "an even split of the weights": even([layer.weights for layer in chain.layers]),
        **(_published(nodes) if work.model["model"] == "vgg16" else {}),
    }
    for name, roles in layouts.items():
        seen = planning.check(load_config({**settings, "roles": roles}), fleet).plan.forecast
        print(
            f"  {name}: " + (f"forecast {seen.likely_fps:.2f}" if seen.fits else "does not fit"),
            file=sys.stderr,
        )
        if seen.fits:
            yield name, roles


def _published(nodes: list[str]) -> dict[str, Roles]:
    """Their counts of devices include the initializer."""
    dense = {"fc1": {"until": "fc1", "shards": nodes[-3:-1]}, "fc2": {"nodes": nodes[-1:]}}
    eleven = {"conv": {"until": "flatten", "nodes": nodes[:7]}}
    nine = {
        "block1": {"until": "block1_pool", "nodes": nodes[:1]},
        "block234": {"until": "block4_pool", "nodes": nodes[1:4]},
        "block5": {"until": "flatten", "nodes": nodes[4:5]},
    }
    layouts = {"the published 11 devices": eleven | dense, "the published 9 devices": nine | dense}
    return layouts if len(nodes) >= 10 else {}
