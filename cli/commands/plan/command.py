"""`layerline plan`."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, get_args

import click

from ....cluster.config import Config, HostSettings, Replicas, Role
from ....cluster.write import planned_config
from ....core.files import explaining_failed_write
from ....core.values import Address
from ....errors import ClusterError, ConfigError
from ....initializer import blocking
from ....initializer.nodes.advice import explain
from ....initializer.nodes.probe import probe
from ....launchers.local import LocalNodes, with_addresses
from ....node.ports import is_on_this_host
from ....planner.costs.facts import Fleet, Goal, Machine
from ....planner.measure.records import read_records
from ....planner.measure.what_if import ExtraNodes, is_hypothetical, with_new
from ....planner.plan import Planned, Planning
from ....planner.search.search import SearchOptions
from ....proto.faults import Fault, LinkError
from ....proto.keys import read_key
from ....sources.feed import open_feed
from ....sources.frame import Frame
from ...options import with_config
from ...tables import amount, counted
from ...terminal import say
from .report import describe, report, verdict, why_left_out


class PlanInputs(NamedTuple):
    planning: Planning
    config: Config
    """With addresses in place of its counts."""
    fleet: Fleet


def measured_fleet(
    config: Config, frame: Frame | None, more: Sequence[ExtraNodes], check: bool, anew: bool
) -> PlanInputs:
    """This host's nodes are started for the purpose, if they do not run."""
    if not check and config.counted:
        raise ConfigError(
            f"{config.origin.at('roles')}a plan needs the nodes' addresses, but the roles have "
            "counts. Put a list in their place, as in `nodes: [pi1.local, pi2.local]`."
        )
    hypothetical = [node for node in config.addresses if is_hypothetical(node)]
    real = [node for node in config.addresses if node not in hypothetical]
    if hypothetical and not real:
        raise _not_there(hypothetical[0])
    answers = blocking.run(probe(real, read_key(config.key)))
    down = {n: a for n, a in zip(real, answers, strict=True) if isinstance(a, LinkError)}
    own = [
        n for n, error in down.items() if error.fault is Fault.NOT_LISTENING and is_on_this_host(n)
    ]
    absent = [(node, error) for node, error in down.items() if node not in own]
    needed = {node for role in config.roles for node in role.addresses} if check else set()
    if absent and (
        len(absent) == len(real)
        or any(error.fault.needs_a_person or node in needed for node, error in absent)
    ):
        raise ClusterError("\n".join(explain(absent, config)))
    for node, error in absent:
        say(f"Planning without {node}: {error}")
    counts = config.counted
    with closing(LocalNodes()) as nodes:
        counted = (Role("counted", (Replicas(count=counts),)),) if counts else ()
        started = nodes.provide(replace(config, roles=counted, spares=tuple(own)))
        temporary = started.roles[0].addresses if counts else ()
        config = with_addresses(config, temporary)
        planning = Planning(config, frame)
        planning.figures.temporary = temporary
        present = [node for node in config.addresses if node not in (*dict(absent), *hypothetical)]
        machines = planning.figures.machines(present, anew)
    say(f"The nodes' figures are in {planning.figures.path}")
    machines = _with(machines, more)
    for node in (node for node in hypothetical if node in needed and node not in machines):
        raise _not_there(node)
    return PlanInputs(planning, config, planning.fleet(machines, planning.figures.initializer))


def hypothetical_fleet(
    config: Config, frame: Frame | None, file: Path, more: Sequence[ExtraNodes], check: bool
) -> PlanInputs:
    if not file.exists():
        raise ConfigError(
            f"--what-if {file}: there is no such file. Name a file of measurements, or give a "
            "count of nodes to add, as in `--what-if 4`."
        )
    planning = Planning(config, frame)
    records = read_records(file, planning.chain)
    machines = {node: record.machine for record in records.machines for node in record.addresses}
    for record in records.machines:
        machines = with_new(machines, record.machine, record.count)
    machines = _with(machines, more)
    if check:
        config = _placed_on(list(machines), config, file)
    return PlanInputs(planning, config, planning.fleet(machines, records.initializer))


def _not_there(node: Address) -> ConfigError:
    return ConfigError(
        f"{node} stands for a node that you do not have. Put a real address in its place, or "
        "give the --what-if that the plan was made with."
    )


def _with(machines: dict[Address, Machine], more: Sequence[ExtraNodes]) -> dict[Address, Machine]:
    for each in more:
        machines = each.added_to(machines)
    return machines


def _placed_on(nodes: Sequence[Address], config: Config, file: Path) -> Config:
    for node in (n for role in config.roles for n in role.addresses if n not in nodes):
        raise ConfigError(f"{file} has no figures for {node}. Add it to a machine's `nodes`.")
    free = [node for node in nodes if node not in config.addresses]
    if (counts := config.counted) > len(free):
        raise ConfigError(f"the roles count {counts} nodes, but {file} has {len(free)}. Add more.")
    return with_addresses(config, free)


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
    check: bool,
    what_if: tuple[str, ...],
    remeasure: bool,
) -> int:
    """Measure the config's nodes, and find the best roles for them.

    The first frame of SOURCE is measured with. Give one if your pictures are large, or if the
    model's inputs have no fixed size.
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
    frame = _first_frame(source) if source else None
    if files:
        planning, placed, fleet = hypothetical_fleet(config, frame, files[0], more, check)
    else:
        planning, placed, fleet = measured_fleet(config, frame, more, check, remeasure)
    planned = (
        planning.check(placed, fleet) if check else planning.best(fleet, SearchOptions(goal, lossy))
    )
    click.echo(report(planned, goal, is_own=not check))
    if output:
        _write(planned, () if files else config.addresses, goal, output)
    elif not check:
        say("Add --output FILE to write this plan.")
    return int(not planned.plan.forecast.fits)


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


def _write(planned: Planned, listed: Sequence[Address], goal: Goal, output: Path) -> None:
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
