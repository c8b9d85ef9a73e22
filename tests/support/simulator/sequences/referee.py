"""State is never wrong in silence, and each answer is the one that an undisturbed run gives."""

from collections import Counter

from layerline.core import sequence_names as names
from layerline.initializer.schedule.dispatcher import GiveUp
from layerline.proto.framing import decode

from .. import referee
from ..referee import Violation
from ..scenario import Flaw
from .engine import next_token, through
from .initializer import CANCELLED
from .scenario import POISONS


class Referee(referee.Referee):
    def __init__(self, world):
        super().__init__(world)
        self._crashes = Counter()
        self._running = {}
        self._owners = {}
        self._is_disturbed = bool(world.mishaps)

    def batch_begun(self, node, lane, steps, live):
        beside = [*steps, *(step for step in self._running.get(node, ()) if step in node.steps)]
        self._running[node] = beside
        if len({step.state for step in beside}) < len(beside):
            raise Violation(f"two pieces of one slot run at once on {node.name}")
        if len(live) < len(steps):
            self.saw("a step that is cancelled before it runs")
        if len(beside) > len(steps):
            self.saw("two workers run at once")
        if len(live) > 1:
            self.saw("a batch of several sequences")
        if any(step.token.is_cancelled and node.joins.wants(step.key) for step in steps):
            self.saw("a stale guess is cancelled")
        for step in live:
            self._note_owner(node, step)

    def _note_owner(self, node, step):
        initializer = self._world.initializers[node.steps[step].number]
        job, earlier = initializer.all_jobs[step.key.attempt.frame], self._owners.get(step.state)
        self._owners[step.state] = job
        if earlier not in (None, job):
            self.saw("a turn goes on from kept state" if step.piece.position else "an eviction")
        guessed = step.piece.position + step.piece.count - len(job.sequence.tokens)
        if guessed > 1 and step.piece.count > 1:
            self.saw("several guesses in one piece")
        if step.key.attempt.number and job.given:
            self.saw("a replay in mid-answer")

    def check_outputs(self, node, steps):
        for step in steps:
            if step.outputs and step.outputs[0][0].tensor != names.SAMPLED:
                initializer = self._world.initializers[node.steps[step].number]
                tokens = initializer.texts[step.piece.number]
                right = through(step.key.part + 1, tokens)[step.piece.position :]
                if decode(step.outputs[0][1]).tolist() != right:
                    raise Violation(f"a piece ran on wrong state on {node.name}")

    def check_token(self, initializer, job):
        before = job.sequence.tokens[: job.sequence.prompt_length] + job.given[:-1]
        if job.given[-1] != next_token(len(initializer.layout.placement), before, job.turn.seed):
            raise Violation(f"sequence {job.number} got a token from wrong state")

    def state_lost(self):
        self.saw("state is lost")
        if not self._is_disturbed:
            raise Violation("state was lost, though nothing went wrong")

    def frames_crashed(self, address, culprits):
        self._is_disturbed = True

    def node_lost(self, initializer, target, address, crashed):
        self._crashes.update(initializer.jobs.values() if crashed else ())

    def link_lost(self, initializer, source, target):
        pass

    def refused(self, node, key, layout):
        self._is_disturbed = True
        self.saw("a piece is refused")

    def check_frames_in_flight(self, initializer):
        if initializer.dispatcher.has_waiting and initializer.dispatcher.in_flight:
            self.saw("a sequence waits")
        if initializer.dispatcher.in_flight > 1:
            self.saw("several sequences at once")

    def check_room(self, node):
        super().check_room(node)
        for forwarder in (session.forwarder for session in node.sessions.values()):
            if len(forwarder._states) > node.machine.slots * len(forwarder.parts):
                raise Violation(f"{node.name} holds more state than it has room for")

    def check_ending(self, initializer, number, ending):
        if (job := initializer.jobs.get(number)) is None:
            raise Violation(f"sequence {number} ended twice")
        flaws = set(map(POISONS.get, job.turn.message))
        match ending:
            case None:
                length = min(job.turn.max_tokens, job.turn.stop_after or job.turn.max_tokens)
                kind, is_due = "an answer", len(job.given) == length and flaws == {None}
            case str() if ending is CANCELLED:
                kind, is_due = "a cancelled answer", True
            case str():
                kind, is_due = "an error for a token that fails", Flaw.FAILS in flaws
            case GiveUp():
                kind, is_due = "an error for three crashes", self._crashes[job] >= 3
            case TimeoutError():
                kind = "an error for a part with no node left"
                is_due = self._lacks_a_part(initializer.layout)
        if not is_due:
            raise Violation(f"sequence {number} got {kind}, which is not due: {ending}")
        self.saw(kind)
        tally = job.sequence.guesses
        if 0 < tally.accepted < tally.judged:
            self.saw("an answer with right and wrong guesses")

    def check_at_rest(self):
        for initializer in (each for each in self._world.initializers if each.alive):
            if initializer.reader.unfinished:
                raise Violation("a sequence was lost")
            if any(slot.is_in_use for slot in initializer.traffic._slots._slots):
                raise Violation("a slot can never be evicted")
        for node in (node for node in self._world.nodes.values() if node.alive):
            forwarders = [session.forwarder for session in node.sessions.values()]
            if len(node.joins) or any(each.steps or each._waiting for each in forwarders):
                raise Violation(f"{node.name} is left with pieces")
            owners = [self._world.initializers[each.number] for each in node.sessions.values()]
            if not all(owner.alive for owner in owners):
                raise Violation(f"{node.name} keeps state for an initializer that has gone")
