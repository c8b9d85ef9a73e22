"""The plan that a config without roles starts with."""

import logging
import time
from collections.abc import Collection
from typing import Protocol

from ..cluster.config import Config
from ..core.values import Address
from ..errors import ClusterError
from ..initializer import blocking
from ..initializer.nodes.advice import explain
from ..initializer.nodes.group import SPARE_REPLICA_WAIT_S
from ..initializer.nodes.probe import probe
from ..models.model import Model
from ..proto.faults import LinkError
from ..proto.keys import read_key
from ..proto.link import RETRY_S

log = logging.getLogger(__name__)


class Planner(Protocol):
    @property
    def model(self) -> Model: ...

    def plan(self, present: Collection[Address]) -> Config: ...


def first_plan(config: Config, planner: Planner, wait: float) -> tuple[Config, frozenset[Address]]:
    """The plan, and the nodes that it chose from. Blocks.

    It waits a little for all nodes, and for `wait` seconds if it cannot do without the missing.
    """
    key, started = read_key(config.key), time.monotonic()
    tried: frozenset[Address] = frozenset()
    said = refusal = ""
    while True:
        answers = zip(config.spares, blocking.run(probe(config.spares, key)), strict=True)
        down = [(at, answer) for at, answer in answers if isinstance(answer, LinkError)]
        present = frozenset(config.spares).difference(at for at, _ in down)
        missing = "; ".join(f"{at}: {str(error).rstrip('.')}" for at, error in down)
        if any(error.fault.needs_a_person for _, error in down):
            raise ClusterError("\n".join(explain(down, config)))
        waited = time.monotonic() - started
        if present and present != tried and (not down or waited >= min(wait, SPARE_REPLICA_WAIT_S)):
            if down:
                log.warning("Planning without %s. It is used as soon as it can be.", missing)
            try:
                return planner.plan(present), present
            except ClusterError as error:
                if not down:
                    raise
                tried, said, refusal = present, "", f"\nOn the nodes that answer: {error}"
                continue
        if waited >= wait:
            advice = "\n".join(explain(down, config))
            raise ClusterError(f"gave up after {wait:g} s (--wait). {advice}{refusal}")
        if missing != said:
            log.warning("Waiting for %s%s", missing, refusal)
            said = missing
        time.sleep(RETRY_S)
