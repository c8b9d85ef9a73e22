"""`layerline plan`."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import get_args

import click

from ....cluster.config import Config, HostSettings
from ....cluster.write import planned_config
from ....core.files import explaining_failed_write
from ....core.values import Address
from ....errors import ConfigError
from ....planner.costs.facts import Goal
from ....planner.measure.what_if import ExtraNodes, is_hypothetical
from ....planner.plan import Planned
from ....planner.search.search import SearchOptions
from ....planner.variants import Variants
from ....sources.feed import open_feed
from ....sources.frame import Frame
from ....verify.budget import Budgeted, plan_within
from ....verify.referee import Referee
from ...options import with_config
from ...tables import amount, counted
from ...terminal import say
from .fleets import hypothetical_fleet, measured_fleet, present_nodes
from .report import advice, describe, gain_and_cost, report, verdict, why_left_out


@click.command()
@click.argument("source", required=False)
@with_config
@click.option("--output", type=Path, metavar="FILE", help="Write the plan as a cluster.yaml.")
@click.option("--overwrite", is_flag=True, help="Replace that file.")
@click.option(
    "--goal",
    type=click.Choice(get_args(Goal)),
    default="throughput",
    show_default=True,
    help="The most frames a second, or the shortest time for one.",
)
@click.option("--lossy", is_flag=True, help="Allow q8 and q4, which change results a little.")
@click.option(
    "--min-agreement",
    type=float,
    metavar="SHARE",
    help="Choose precision, engines and codecs too: the fastest that give the exact model's answer "
    "for this share of SOURCE's frames, such as 0.97.",
)
@click.option("--check", is_flag=True, help="Forecast the config's own roles.")
@click.option(
    "--what-if",
    multiple=True,
    metavar="N[,KEY=VALUE]...|FILE",
    help="Add N nodes, perhaps with like=, speed=, memory= and megabits=. "
    "Or take all figures from a FILE, and call no node.",
)
@click.option("--remeasure", is_flag=True, help="Do not use cached figures.")
def plan(
    config: Config,
    source: str | None,
    output: Path | None,
    overwrite: bool,
    goal: Goal,
    lossy: bool,
    min_agreement: float | None,
    check: bool,
    what_if: tuple[str, ...],
    remeasure: bool,
) -> int:
    """Measure the config's nodes, and find the best roles for them.

    The first frame of SOURCE is measured with. Give one if your pictures are large, or if the
    model's inputs have no fixed size. --min-agreement uses all of its frames.
    """
    if check and (output or not config.roles):
        raise ConfigError(
            "--check forecasts the roles in a config and writes no file. "
            + ("Leave out --output." if output else "This one has no roles: leave out --check.")
        )
    if check and lossy:
        raise ConfigError("--check forecasts the roles' own `compress`. Leave out --lossy.")
    if output:
        _refuse_to_lose(output, overwrite)
    more = [each for each in map(ExtraNodes.parse, what_if) if each]
    files = [Path(text) for text in what_if if not ExtraNodes.parse(text)]
    if len(files) > 1:
        raise ConfigError("--what-if takes one file. List all the machines in it.")
    if files and remeasure:
        raise ConfigError(f"with --what-if {files[0]}, no node is measured. Leave out --remeasure.")
    if min_agreement is not None:
        if check or what_if:
            other = "--check" if check else "--what-if"
            raise ConfigError(f"--min-agreement tries new plans on real nodes. Leave out {other}.")
        found = _within_budget(config, source, min_agreement, goal, remeasure)
        planned, findings = found.chosen.planned, gain_and_cost(found, min_agreement, goal)
        hints = []
    else:
        frame = _first_frame(source) if source else None
        if files:
            planning, placed, fleet = hypothetical_fleet(config, frame, files[0], more, check)
        else:
            planning, placed, fleet = measured_fleet(config, frame, more, check, remeasure)
        options = SearchOptions(goal, lossy)
        planned = planning.check(placed, fleet) if check else planning.best(fleet, options)
        findings, hints = [], [*advice(planned, planning.int8_share)]
    click.echo("\n".join([report(planned, goal, is_own=not check), *findings, *hints]))
    if output:
        _write(planned, () if files else config.addresses, goal, output, findings)
    elif not check:
        say("Add --output FILE to write this plan.")
    return int(not planned.plan.forecast.fits)


def _within_budget(
    config: Config, source: str | None, least: float, goal: Goal, anew: bool
) -> Budgeted:
    if not 0 < least <= 1:
        raise ConfigError(f"--min-agreement is a share up to 1, such as 0.97, but it is {least:g}.")
    if source is None:
        raise ConfigError(
            "--min-agreement needs frames to judge on. Name a SOURCE: a folder of 100 or more "
            "pictures, or a video, like those that the model will get."
        )
    if config.precision:
        say(f"--min-agreement chooses the precision itself, so `{config.precision}` may not stay.")
    with present_nodes(config, check=False) as (config, present, _):
        referee = Referee(config, source)
        variants = Variants(config, present, referee.typical, goal, anew)
        return plan_within(least, config, variants, referee)


def _first_frame(source: str) -> Frame:
    with closing(open_feed([source], limit=1)) as feed:
        for frame in feed:
            return frame
    raise ConfigError(f"{source} gave no frame. Name another source, or none.")


def _refuse_to_lose(output: Path, overwrite: bool) -> None:
    if output.is_dir() or not output.parent.is_dir():
        raise ConfigError(f"--output cannot write {output}. Name a file in a folder that exists.")
    if output.exists() and not overwrite:
        raise ConfigError(f"{output} exists. Name another file, or add --overwrite.")


def _write(
    planned: Planned, listed: Sequence[Address], goal: Goal, output: Path, findings: Sequence[str]
) -> None:
    config, chain, seen = planned.config, planned.chain, planned.plan.forecast
    real = [node for node in (*listed, *planned.fleet.nodes) if not is_hypothetical(node)]
    spares = tuple(node for node in dict.fromkeys(real) if node not in config.addresses)
    config = replace(config, spares=spares)
    names = {"default", *config.addresses, *(node.host for node in config.addresses)}
    hosts = {name: settings for name, settings in config.hosts.items() if name in names}
    for node in (n for n in config.addresses if is_hypothetical(n) or n not in listed):
        # Its figures were given, and the plan counts on all of that memory.
        memory = planned.fleet.nodes[node].memory
        if (config.settings_for(node).memory or memory) < memory:
            hosts[node] = replace(hosts.get(node, HostSettings()), memory=memory)
    config = replace(config, hosts=hosts)
    notes: dict[str, str] = {
        node: f"Left out: {why_left_out(planned, node, goal)}."
        if node in planned.fleet.nodes
        else "It did not answer."
        for node in spares
    }
    for role, stage in zip(config.roles, planned.plan.layout, strict=True):
        weights = amount(chain.weights(stage.start, stage.stop), "B")
        notes[role.name] = (
            f"{counted(stage.stop - stage.start, 'layer')} with {weights} of weights, on "
            f"{describe(stage)}; {amount(chain.sent(stage.stop, stage.codec), 'B')} a frame go on."
        )
    heading = [f"Written by `layerline plan` for {goal}.", *verdict(planned, goal, is_own=True)]
    heading += findings or [*advice(planned, int8_share=0)]
    heading.append("After an edit, `layerline plan --check` forecasts it again.")
    if goal == "latency":
        heading.append("For that time, run it with `--window 1`, or on a camera.")
    if any(map(is_hypothetical, config.addresses)):
        heading.append("The nodes named .invalid do not exist yet. Put their addresses in.")
    if not (config.key or config.insecure or all(node.is_loopback for node in config.addresses)):
        heading.append("Nodes on other machines need a key: `layerline keygen cluster.key`.")
        config = replace(config, key=output.with_name("cluster.key"))
    figures = {"fps": seen.likely_fps, "latency_ms": seen.latency_ms}
    with explaining_failed_write(output):
        output.write_text(planned_config(config, output.parent, heading, notes, figures), "utf-8")
    say(f"Wrote {output}.")
