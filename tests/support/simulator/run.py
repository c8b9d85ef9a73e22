"""One run, from a seed to a cluster at rest."""

import random

from .clock import Clock
from .engine import Engine, Stamps
from .initializer import Initializer
from .mishaps import MISHAPS, draw_mishaps
from .network import Network
from .node import Node
from .referee import Referee, Violation
from .scenario import draw_scenario

MAX_EVENTS = 30_000


class World:
    MISHAPS = MISHAPS
    draw_scenario = staticmethod(draw_scenario)
    Engine, Initializer, Referee = Engine, Initializer, Referee

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.scenario = self.draw_scenario(self.chance)
        self.mishaps = draw_mishaps(self.scenario, self.MISHAPS, self.chance)
        self.clock = Clock()
        self.network = Network(self.chance)
        self.referee = self.Referee(self)
        self.stamps = Stamps()
        self.lost_for_good = None
        self.nodes = {}
        for address in self.scenario.machines:
            Node(address, self)
        self.initializers = [
            self.Initializer(number, workload, self)
            for number, workload in enumerate(self.scenario.workloads)
        ]

    def roughly(self, seconds):
        return seconds * (1 + self.scenario.jitter * (2 * self.chance.random() - 1))

    def run(self):
        for event in range(MAX_EVENTS):
            if not self.clock.step():
                return self.referee.check_at_rest()
            mishap = self.mishaps.get(event)
            if mishap and any(node.alive for node in self.nodes.values()):
                self.referee.saw(mishap.__name__)
                mishap(self)
        raise Violation(f"the run does not end: {self.clock.now:.0f} s have passed")


def simulate(seed, kind=World):
    """Returns how often each situation came up. Raises Violation if a promise is broken."""
    world = kind(seed)
    try:
        world.run()
    except Exception as error:
        error.add_note(f"Seed {seed}, at {world.clock.now:.4f} s of simulated time.")
        raise
    return world.referee.seen
