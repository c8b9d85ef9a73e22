"""`layerline plan` for a language model."""

from collections.abc import Callable, Iterator
from functools import partial

from ....cluster.config import Config
from ....core.values import Address
from ....models.language import Outline
from ....planner.costs.facts import Goal
from ....planner.language.costs import Forecast, Stage, forecast
from ....planner.language.planning import LanguagePlan, LanguagePlanning
from ....planner.language.search import fewest_nodes
from ...tables import amount, counted, table
from .fleets import PlanInputs
from .output import Outcome, PlanFile
from .report import CHECK_AGAIN

_NO_GAIN = 1.05

_Begin = Callable[[Config], LanguagePlanning]


def plan_language(
    outline: Outline,
    inputs: Callable[[_Begin], PlanInputs[LanguagePlanning]],
    goal: Goal,
    check: bool,
) -> Outcome:
    planning, config, fleet = inputs(partial(LanguagePlanning, outline))
    plan = planning.check(config, fleet.nodes) if check else planning.best(fleet.nodes, goal)
    seen, verdict = plan.forecast, [*_verdict(plan, outline)]
    unused = () if check else [node for node in plan.machines if node not in plan.memory()]
    lines = [*verdict, *(f"{node} is left out: {_why_left_out(plan, node)}." for node in unused)]
    headings = ("Role", "Until", "Node", ">Blocks", ">Weights", ">State", ">Memory", ">Of")
    notes = {
        role.name: f"{counted(stage.blocks, 'block')}, and "
        f"{amount(stage.weights(plan.footprint), 'B')} of weights."
        for role, [stage, *_] in zip(plan.config.roles, plan.stages, strict=True)
    }
    file = PlanFile(
        plan.config,
        plan.machines,
        [*verdict, CHECK_AGAIN],
        notes,
        partial(_why_left_out, plan),
        {"tokens_per_second": seen.tokens_per_second, "first_token_ms": seen.first_token_ms},
    )
    return Outcome("\n".join([table(headings, _rows(plan)), "", *lines]), file, not plan.lacks())


def _rows(plan: LanguagePlan) -> Iterator[tuple[str, ...]]:
    footprint, used = plan.footprint, plan.memory()
    for role, replicas in zip(plan.config.roles, plan.stages, strict=True):
        for stage in replicas:
            sizes = stage.weights(footprint), stage.state(footprint, plan.context)
            memory = stage.machine.own_memory + used[stage.node], stage.machine.memory
            figures = (amount(size, "B") for size in (*sizes, *memory))
            until = ", ".join(role.until) or "the end"
            yield role.name, until, stage.node, str(stage.blocks), *figures


def _verdict(plan: LanguagePlan, outline: Outline) -> Iterator[str]:
    seen, footprint = plan.forecast, plan.footprint
    yield (
        f"Forecast, in {outline.precision} with a context of {plan.context:,}: {_rate(seen)}, and "
        f"{_wait(seen)} for the first token after a prompt of {seen.tokens}."
    )
    alone = [Stage(*each, footprint.shape.layers, True, True) for each in plan.machines.items()]
    alone = [s for s in alone if s.memory(footprint, plan.context) <= s.machine.room]
    if not alone:
        fewest = fewest_nodes(plan.machines, footprint, plan.context)
        yield f"No single node can hold the model{f': it takes {fewest} of these' * bool(fewest)}."
    elif len(plan.machines) > 1:
        yield _against_one_node(plan, min(alone, key=lambda stage: stage.machine.model_ms))
    for node, lack in plan.lacks().items():
        yield f"It will not run: {node} lacks {amount(lack, 'B')} of memory."


def _against_one_node(plan: LanguagePlan, single: Stage) -> str:
    seen, alone = plan.forecast, forecast([single], plan.footprint, plan.context)
    if len(plan.stages) == 1:
        return "Splitting does not help here: one node is as fast."
    if alone.token_ms > _NO_GAIN * seen.token_ms:
        return f"The best single node that holds it is slower ({single.node}: {_rate(alone)})."
    is_sooner = alone.first_token_ms > _NO_GAIN * seen.first_token_ms
    gain = f" More nodes only shorten the wait, from {_wait(alone)}." * is_sooner
    return f"One node would answer as fast ({single.node}: {_rate(alone)}).{gain}"


def _why_left_out(plan: LanguagePlan, node: Address) -> str:
    machine = plan.machines[node]
    if Stage(node, machine, 1, False, False).memory(plan.footprint, plan.context) > machine.room:
        return f"its {amount(machine.memory, 'B')} of memory leave no room for a block"
    return "it would not make an answer come sooner"


def _rate(seen: Forecast) -> str:
    return f"{float(f'{seen.tokens_per_second:.3g}'):,g} tokens/s"


def _wait(seen: Forecast) -> str:
    return f"{float(f'{seen.first_token_ms / 1000:.2g}'):,g} s"
