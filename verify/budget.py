"""`plan --min-agreement`: the fastest plan that gives the exact model's answers often enough.

The plans of all precisions, engines and codecs are run on the nodes themselves, the fastest first,
until one is within the budget.
"""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from ..cluster.config import Config
from ..cluster.paths import locate_source
from ..errors import ClusterError
from ..planner.plan import Planned
from ..planner.variants import Variant, Variants
from .answers import Tally
from .referee import Referee

log = logging.getLogger(__name__)

_CALIBRATING_SHARE = 0.4
"""Of SOURCE's frames, where the config names no others."""
_WORTH_A_LOSS = 1.05
"""Forecasts are not exact, so a smaller gain may be none."""


@dataclass(frozen=True)
class Budgeted:
    chosen: Variant
    tally: Tally | None
    """None if it loses nothing."""
    plain: Planned | None
    """As `plan` alone would make it for the exact model, if that fits."""
    rejected: list[tuple[Variant, Tally]]
    """Each was run only until it could not reach the share."""


def plan_within(least: float, config: Config, variants: Variants, referee: Referee) -> Budgeted:
    """Raises ClusterError if no plan will do."""
    exact = replace(config, precision=None)
    if not config.calibration:
        count = min(config.calibration_frames, round(_CALIBRATING_SHARE * referee.total))
        source = locate_source(referee.source, Path())
        config = replace(config, calibration=source, calibration_frames=count)
    plain = variants.plain(exact)
    plans = [*variants.of(exact), *variants.in_half(exact), *variants.in_int8(config)]
    plans.sort(key=lambda plan: plan.merit / (_WORTH_A_LOSS if plan.losses else 1), reverse=True)
    rejected: list[tuple[Variant, Tally]] = []
    for plan in plans:
        if not plan.losses:
            return Budgeted(plan, None, plain, rejected)
        expected = referee.without(plan.calibrated_on)
        log.info("Trying %s on %d frames", plan, len(expected))
        tally = referee.judge(plan.planned.config, expected, least)
        if tally.frames.hits / tally.frames.count >= least:
            return Budgeted(plan, tally, plain, rejected)
        rejected.append((plan, tally))
    if not plans:
        raise variants.refusals[-1]
    raise ClusterError(
        f"no plan that fits agrees on {least:.1%} of the frames. Lower --min-agreement, or make "
        f"room for the exact model.\n{variants.refusals[0]}"
    )
