"""The promise and the bounds. The referee sees everything and changes nothing."""

import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from layerline.core.values import INITIALIZER, Attempt
from layerline.initializer.schedule.dispatcher import GiveUp
from layerline.proto.framing import decode

from .engine import Stamp
from .scenario import Flaw

TOGETHER_S = 0.2
"""Nodes whose crashes are noticed within this time died together."""


class Violation(AssertionError):
    """The product broke a promise."""


@dataclass
class _History:
    """Of one frame."""

    nodes: set[str] = field(default_factory=set)
    crashes_of_its_nodes: int = 0
    """The most that it may be blamed for."""
    crashes_on_its_route: int = 0
    """The least: those that were noticed while it was in flight there."""
    last_crash_at: float = -math.inf
    had_company: bool = False
    """During its latest attempt."""
    met_a_stray_crash: bool = False
    """During its latest attempt: one that was not caused by a frame in flight in its pipeline."""


class Referee:
    def __init__(self, world):
        self.seen = Counter()
        """How often each situation came up, to show that the seeds reach it."""
        self._world = world
        self._history = defaultdict(_History)
        self._culprits = {}

    def saw(self, situation):
        self.seen[situation] += 1

    def frame_sent(self, job):
        history = self._history[job]
        history.nodes.update(job.flight.route)
        history.had_company = history.met_a_stray_crash = False

    def batch_begun(self, node, lane, steps, live):
        if len(live) > 1:
            self.saw("a batch of several frames")
        if len({step.key.pipeline for step in live}) > 1:
            self.saw("a batch of two initializers' frames")
        if len(live) < len(steps):
            self.saw("a step that is cancelled before it runs")
        if live and lane is node.express and node.main.is_busy:
            self.saw("a short step overtakes a long one")

    def check_outputs(self, node, steps):
        for step in steps:
            own = Stamp(node.steps[step].number, *step.key.attempt, step.key.part)
            if step.outputs and self._world.stamps.read(decode(step.outputs[0][1])) != own:
                raise Violation(f"a step on {node.name} got the data of another frame or attempt")

    def frames_crashed(self, address, stamps):
        for number in {stamp.initializer for stamp in stamps}:
            own = [Attempt(s.frame, s.attempt) for s in stamps if s.initializer == number]
            self._culprits[address, number] = own

    def node_lost(self, initializer, target, address, crashed):
        culprits = self._culprits.pop((address, initializer.number), ())
        is_stray = not any(map(initializer.dispatcher.is_current, culprits))
        for history in (self._history[job] for job in initializer.jobs.values()):
            if crashed and address in history.nodes:
                history.crashes_of_its_nodes += 1
                history.met_a_stray_crash |= is_stray
        for job in _in_flight(initializer):
            if job.target is target and address in job.flight.route:
                self.saw("a frame on a crashed node" if crashed else "a frame on a silent node")
                if crashed:
                    self._caught_in_crash(self._history[job])

    def _caught_in_crash(self, history):
        now = self._world.clock.now
        if now - history.last_crash_at < TOGETHER_S:
            raise Violation("a frame is blamed twice for nodes that died together")
        history.crashes_on_its_route += 1
        history.last_crash_at = now

    def link_lost(self, initializer, source, target):
        router, jobs = initializer.dispatcher.router, _in_flight(initializer)
        both_run = self._world.nodes[source].alive and self._world.nodes[target].alive
        if both_run and any(router.uses_link(job.flight.route, source, target) for job in jobs):
            self.saw("a frame on a broken link between running nodes")

    def refused(self, node, key, layout):
        if len({layout.sizes[source] for source in layout.sources[key.part]}) > 1:
            self.saw("a refusal at a join of unequal shards")
        if any(held.pipeline is not key.pipeline for held in node.joins._held):
            self.saw("a refusal for another initializer's frames")

    def check_frames_in_flight(self, initializer):
        """Call after sending: a window that has just been halved may hold more than its size."""
        jobs, window = _in_flight(initializer), initializer.dispatcher.window
        if not len(jobs) <= window <= initializer.workload.window:
            raise Violation(f"{len(jobs)} frames are in flight, with a window of {window}")
        for history in map(self._history.get, jobs):
            history.had_company |= len(jobs) > 1
            if history.crashes_on_its_route >= 3:
                raise Violation("a frame that was caught in three crashes is sent again")
            if history.crashes_on_its_route == 2:
                if history.had_company:
                    raise Violation("a frame that was caught in two crashes has company")
                self.saw("a suspect travels alone")

    def check_room(self, node):
        """One attempt alone may pass the limits, while it moves between parts on the same node."""
        joins, machine = node.joins, node.machine
        waiting = [tensor for held in joins._held.values() for tensor in held.items.values()]
        joined = [head for step in node.steps for head in step.heads]
        if sum([tensor.size for tensor in waiting + joined]) > joins.bytes:
            raise Violation(f"{node.name} holds more than it has reserved")
        if len(joins) > machine.max_frames or joins.bytes > machine.max_bytes:
            attempts = {(key.pipeline, key.attempt) for key in joins._held}
            if len(attempts) > 1 or len(joins) == 1:
                raise Violation(f"{node.name} holds {len(joins)} frames and {joins.bytes} bytes")

    def check_ending(self, initializer, number, ending):
        job, reader = initializer.jobs.get(number), initializer.reader
        if job is None:
            raise Violation(f"frame {number} ended twice")
        match ending:
            case dict():
                kind, is_due = "a result", self._is_right(initializer, job)
            case str() if "has room for" in ending:
                kind, part = "an error for a frame that never fits", _part_named_in(ending)
                is_due = self._overfills(job.flight.route[part], initializer.layout, job)
            case str():
                kind, part = "an error for a frame that fails", _part_named_in(ending)
                is_due = (job.frame.flaw, job.frame.flawed_part) == (Flaw.FAILS, part)
            case GiveUp():
                kind = "an error for a frame in three crashes"
                is_due = self._may_be_given_up(job)
            case TimeoutError():
                kind = "an error for a part with no node left"
                is_due = self._lacks_a_part(initializer.layout)
        if not is_due:
            raise Violation(f"frame {number} got {kind}, which is not due: {ending}")
        self.saw(kind)
        self._check_reorder_buffer(number, reader, initializer.dispatcher)

    def check_at_rest(self):
        """Nothing will happen any more, though the pipelines are still open."""
        for initializer in self._world.initializers:
            number = initializer.reader.frames_read
            if initializer.alive and number < len(initializer.workload.frames):
                raise Violation(f"frame {number} was lost")
        for node in self._world.nodes.values():
            if node.alive and (len(node.joins) or node.joins.bytes):
                raise Violation(f"{node.name} is left with {node.joins.bytes} bytes")

    def _check_reorder_buffer(self, number, reader, dispatcher):
        if len(reader.unread) >= reader.places or len(dispatcher.abandoned) > reader.places:
            raise Violation("the initializer remembers more frames than it has places for")
        if any(later > number for later in reader.unread):
            self.saw("a frame is overtaken")
        if len(reader.unread) == reader.places - 1 and reader.frames_read in reader.unread:
            self.saw("a slow consumer fills the reorder buffer")

    def _is_right(self, initializer, job):
        read, sources = self._world.stamps.read, initializer.layout.sources[INITIALIZER]
        own = {str(part): Stamp(initializer.number, *job.attempt, part) for part in sources}
        if {name: read(tensor.array) for name, tensor in job.flight.outputs.items()} != own:
            raise Violation(f"frame {job.number} got the data of another frame or attempt")
        if job.attempt.number:
            self.saw("a result from a replay")
        return job.frame.flaw is None

    def _may_be_given_up(self, job):
        """A sound frame may be unlucky, but never because of a frame in flight beside it."""
        history = self._history[job]
        is_plausible = job.frame.flaw is Flaw.CRASHES or history.met_a_stray_crash
        return is_plausible and history.crashes_of_its_nodes >= 3 and not history.had_company

    def _overfills(self, address, layout, job):
        parts = [part for part, holder in enumerate(job.flight.route) if holder == address]
        needed = sum(layout.room_needed(part, job.frame) for part in parts)
        return needed > self._world.scenario.machines[address].max_bytes

    def _lacks_a_part(self, layout):
        return not layout.spares and (self._world.lost_for_good,) in layout.placement


def _part_named_in(error):
    return int(re.match(r"role '(\d+)'", error)[1])


def _in_flight(initializer):
    is_current = initializer.dispatcher.is_current
    return [job for job in initializer.jobs.values() if job.attempt and is_current(job.attempt)]
