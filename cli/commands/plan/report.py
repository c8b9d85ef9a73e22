"""What a plan means, in words."""

import shlex
from collections.abc import Iterator, Sequence

from ....core.values import LOSSY_CODECS, Address
from ....engine.memory import megabytes
from ....planner.costs.facts import Goal, Stage, nodes_of
from ....planner.costs.parts import INITIALIZER_HOST, Costs, link_ms
from ....planner.plan import Planned, Planning
from ....planner.search.search import best_single_node
from ....planner.search.simplify import merit, nodes_in_reserve
from ....verify.budget import Budgeted
from ...tables import amount, counted, table
from .output import Outcome, PlanFile

CHECK_AGAIN = "After an edit, `layerline plan --check` forecasts it again."

_NO_GAIN = 1.05
_MUCH_SLOWER = 3
_MOSTLY_INT8 = 0.5
"""As a share of the work."""
_WORTH_INT8 = 1.3


def outcome(
    planned: Planned, goal: Goal, check: bool, findings: Sequence[str] = (), int8_trial: str = ""
) -> Outcome:
    """`findings` are those of an accuracy budget. `int8_trial` is a command, if int8 could help."""
    chain, seen = planned.chain, planned.plan.forecast
    notes = {
        role.name: f"{counted(stage.stop - stage.start, 'layer')} with "
        f"{amount(chain.weights(stage.start, stage.stop), 'B')} of weights, on {describe(stage)}; "
        f"{amount(chain.sent(stage.stop, stage.codec), 'B')} a frame go on."
        for role, stage in zip(planned.config.roles, planned.plan.layout, strict=True)
    }
    remarks = [
        *verdict(planned, goal, is_own=True),
        *(findings or advice(planned, "")),
        CHECK_AGAIN,
    ]
    if goal == "latency":
        remarks.append("For that time, run it with `--window 1`, or on a camera.")
    file = PlanFile(
        planned.config,
        planned.fleet.nodes,
        remarks,
        notes,
        lambda node: why_left_out(planned, node, goal),
        {"fps": seen.likely_fps, "latency_ms": seen.latency_ms},
    )
    lines = [report(planned, goal, is_own=not check), *(findings or advice(planned, int8_trial))]
    return Outcome("\n".join(lines), file, seen.fits)


def report(planned: Planned, goal: Goal, is_own: bool) -> str:
    """`is_own`: the planner chose the roles."""
    roles = [
        (role.name, ", ".join(role.until) or "the end", describe(stage))
        for role, stage in zip(planned.config.roles, planned.plan.layout, strict=True)
    ]
    unused = [node for node in planned.fleet.nodes if node not in planned.plan.forecast.nodes]
    left_out = [f"{node} is left out: {why_left_out(planned, node, goal)}." for node in unused]
    lines = [*verdict(planned, goal, is_own), *(left_out if is_own else ())]
    nodes = table(
        ("Node", "Roles", ">Processor", ">Link in", ">Link out", ">Slices", ">Memory", ">Of"),
        _rows(planned),
    )
    return "\n\n".join([table(("Role", "Until", "Runs as"), roles), nodes, "\n".join(lines)])


def describe(stage: Stage) -> str:
    count = len(stage.parts) if stage.split != "nodes" else len(stage.nodes)
    words = [
        counted(count, stage.split[:-1] if stage.split != "nodes" or count == 1 else "replica")
    ]
    words += [f"in batches of {stage.batch}"] * (stage.batch > 1)
    return ", ".join(words + [f"sending {stage.codec}"] * (stage.codec != "none"))


def verdict(planned: Planned, goal: Goal, is_own: bool) -> Iterator[str]:
    seen, layout = planned.plan.forecast, planned.plan.layout
    yield f"Forecast: {seen.rate} frames/s, and {_ms(seen.latency_ms)} for a frame on its own."
    slowest = seen.bottleneck
    owner = "the initializer" if slowest == INITIALIZER_HOST else slowest
    yield f"The bottleneck is the {seen.nodes[slowest].bottleneck} of {owner}."
    if is_own and (idle := nodes_in_reserve(Costs(planned.chain, planned.fleet), layout)):
        yield f"With {counted(idle, 'node')} fewer it would be as fast, but have less in reserve."
    yield from _against_one_node(planned, goal, is_own)
    for node, figures in seen.nodes.items():
        if figures.lacks:
            yield f"It will not run: {node} lacks {megabytes(figures.lacks)} of memory."


def advice(planned: Planned, int8_trial: str) -> Iterator[str]:
    """For a plan whose agreement was not measured."""
    config, seen = planned.config, planned.plan.forecast
    if any(role.compress in LOSSY_CODECS for role in config.roles):
        yield "Lossy codecs change results a little. `layerline verify PICTURES` shows how much."
    if config.precision or not int8_trial or seen.bottleneck == INITIALIZER_HOST:
        return
    speedup = planned.fleet.nodes[seen.bottleneck].int8_speedup
    if not 0 < speedup < _WORTH_INT8:
        measured = f", as {seen.bottleneck} runs a convolution {speedup:.1f} times as fast in it"
        yield f"int8 is worth trying{measured * bool(speedup)}: `{int8_trial}`."


def int8_trial(planning: Planning, options: Sequence[str]) -> str:
    """A command that tries int8. Empty if int8 would take little of the work."""
    traits = planning.model.traits
    command = ["plan", *options, "--min-agreement", "0.97", "PICTURES"]
    if traits.task == "embed":
        source = "TEXTS.txt" if traits.text else "PICTURES"
        command = ["run", *options, "--precision", "int8", "--calibration", source, source]
    return shlex.join(["layerline", *command]) if planning.int8_share >= _MOSTLY_INT8 else ""


def gain_and_cost(found: Budgeted, least: float, goal: Goal) -> list[str]:
    lines = [
        f"Too far from the exact model: {plan}, forecast at {_figure(plan.planned, goal)}, "
        f"agreed on {tally.frames.hits} of its first {tally.frames.count} frames."
        for plan, tally in found.rejected
    ]
    chosen, tally = found.chosen, found.tally
    if found.plain:
        gain = chosen.merit / merit(found.plain.plan.forecast, goal)
        lines.append(
            f"Chosen: {chosen}, {gain:.2f} times as fast as the plain plan's "
            f"{_figure(found.plain, goal)}."
        )
    else:
        lines.append(f"Chosen: {chosen}. The plain plan does not fit.")
    if tally is None:
        return [*lines, "It loses nothing."]
    unseen = ", on frames that it was not calibrated on" * bool(chosen.calibrated_on)
    lines += [f"Against the exact model{unseen}:", *(f"  {line}" for line in tally.lines)]
    if tally.frames.interval[0] < least:
        lines.append(f"The true share may be below {least:.1%}. More frames would narrow that.")
    if chosen.calibrated_on:
        lines.append("This holds while the frames that `calibration` names stay as they are.")
    return lines


def _figure(planned: Planned, goal: Goal) -> str:
    seen = planned.plan.forecast
    return f"{seen.rate} frames/s" if goal == "throughput" else _ms(seen.latency_ms)


def why_left_out(planned: Planned, node: Address, goal: Goal) -> str:
    chain, machines = planned.chain, planned.fleet.nodes
    machine, used = machines[node], [machines[each] for each in nodes_of(planned.plan.layout)]
    slower = machine.model_ms / min(each.model_ms for each in used)
    waits = link_ms(machine, float(chain.input_bytes)) > min(each.model_ms for each in used) / 10
    if machine.room <= 0:
        return f"its {amount(machine.memory, 'B')} of memory leave no room for a slice"
    if slower > _MUCH_SLOWER:
        return f"it is {slower:.0f} times slower than the fastest, and would slow the rest"
    if waits and machine.megabits * _MUCH_SLOWER < max(each.megabits for each in used):
        return f"its link of {machine.megabits:.3g} Mbit/s would slow the rest"
    if goal == "latency" and not (chain.tileable or chain.shardable):
        return "no layer of this model can be shared out in tiles or shards"
    if goal == "latency":
        return "no share of a frame was found that saves more time than it takes to send"
    return "with its memory, speed and link, it would add nothing"


def _against_one_node(planned: Planned, goal: Goal, is_own: bool) -> Iterator[str]:
    seen, layout = planned.plan.forecast, planned.plan.layout
    if (single := best_single_node(planned.chain, planned.fleet, goal)) is None:
        yield "No single node can hold the model."
        return
    [node], alone = nodes_of(single.layout), single.forecast
    if goal == "latency":
        gain, figure = alone.latency_ms / seen.latency_ms, _ms(alone.latency_ms)
    else:
        gain, figure = seen.likely_fps / alone.likely_fps, f"{alone.rate} frames/s"
    if len(nodes_of(layout)) > 1 or not is_own:
        yield f"That is {gain:.2f} times as fast as the best single node ({node}: {figure})."
    if not is_own:
        if gain < _NO_GAIN and len(planned.fleet.nodes) > 1:
            yield "These roles gain nothing. `layerline plan` looks for better ones."
    elif gain < _NO_GAIN and len(planned.fleet.nodes) > 1:
        yield f"Splitting does not help here: {node} does as well on its own."
    elif len(layout) == 1 and layout[0].split == "nodes" and len(layout[0].nodes) > 1:
        yield "Splitting the model does not help here: whole copies give the most frames a second."


def _rows(planned: Planned) -> Iterator[tuple[str, ...]]:
    seen = planned.plan.forecast
    for node in (*nodes_of(planned.plan.layout), INITIALIZER_HOST):
        figures, machine = seen.nodes[node], planned.fleet.nodes.get(node)
        roles = ", ".join(role.name for role in planned.config.roles if node in role.addresses)
        loads = (f"{time * seen.likely_fps / 1000:.0%}" for time in figures.busy)
        memory = ["", "", ""]
        if machine and (loaded := planned.loaded.get(node)):
            slices = f"{megabytes(loaded.size)} {'lean' if loaded.is_lean else 'fast'}"
            memory = [slices, megabytes(figures.memory), amount(machine.memory, "B")]
        yield node, roles, *loads, *memory


def _ms(time: float) -> str:
    return f"{time:,.0f} ms" if time >= 10 else f"{time:.2g} ms"
