"""Users who converse, around the real SequenceTraffic and Slots."""

from dataclasses import dataclass, field

from layerline.core.values import Attempt, Sampling
from layerline.initializer.schedule.sequence import Sequence
from layerline.initializer.schedule.sequences import SequenceTraffic
from layerline.proto import wire_pb2 as wire

from .. import initializer
from .engine import next_token
from .scenario import POISONS, VOCABULARY, Turn

CANCELLED = "cancelled"


@dataclass(eq=False)
class Job:
    number: int
    turn: Turn
    sequence: Sequence
    later: list
    """The conversation's other turns."""
    given: list = field(default_factory=list)
    """What the user has been shown."""


class Users:
    def __init__(self, initializer, workload):
        self.unfinished = len(workload.conversations)
        self._initializer = initializer
        self._conversations = workload.conversations

    def feed(self):
        for turns in self._conversations:
            self._initializer.ask([], turns)

    def put(self, job):
        if not job.later:
            self.unfinished -= 1
            return
        so_far = [token for token in job.sequence.tokens if token not in POISONS]
        self._initializer.after(0, self._initializer.ask, so_far, job.later)


class Initializer(initializer.Initializer):
    Traffic, Reader = SequenceTraffic, Users

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.all_jobs = []
        self.texts = {}
        """For each piece, the tokens and guesses that it ends."""

    def ask(self, so_far, turns):
        turn, number = turns[0], len(self.all_jobs)
        prompt = so_far[: int(turn.kept * len(so_far))] + turn.message
        sequence = Sequence(prompt, turn.max_tokens, Sampling(seed=turn.seed), ())
        self.jobs[number] = Job(number, turn, sequence, turns[1:])
        self.all_jobs.append(self.jobs[number])
        if turn.cancel_after_s is not None:
            self.after(turn.cancel_after_s, self._cancel, number)
        self.traffic.admit(number, sequence)
        self._act()

    def received(self, peer, item):
        if isinstance(item, wire.Message) and item.failure.error == "state lost":
            attempt = Attempt(item.failure.attempt.frame, item.failure.attempt.number)
            if self.dispatcher.is_current(attempt):
                self._referee.state_lost()
        super().received(peer, item)

    def _cancel(self, number):
        if number in self.jobs:
            self.traffic.cancel(number)
            self._resolve(number, CANCELLED)
            self._act()

    # What the traffic reports

    def sent(self, frame, size):
        self._has_sent = True
        run = self.traffic._runs[frame]
        self.texts[run.in_flight[-1].number] = run.tokens[: run.sent]

    def piece_returned(self, head, sent):
        pass

    def accepted(self, frame, token):
        job = self.jobs[frame]
        job.given.append(token)
        self._referee.check_token(self, job)
        return len(job.given) != job.turn.stop_after

    def has_draft(self, frame):
        return self.jobs[frame].turn.draft is not None

    def ask_draft(self, frame, tokens, count):
        turn, chance, guesses = self.jobs[frame].turn, self.world.chance, []
        for _ in range(chance.choice((count, count, count, count - 1))):
            right = next_token(len(self.layout.placement), tokens + guesses, turn.seed)
            guesses.append((right + (chance.random() >= turn.draft.chance)) % VOCABULARY)
        self.after(self.world.roughly(turn.draft.seconds), self._guessed, guesses)

    def _guessed(self, guesses):
        self.traffic.guessed(guesses)
        self._act()

    def finished(self, frame):
        self._resolve(frame, None)

    def _resolve(self, number, ending):
        self._referee.check_ending(self, number, ending)
        self.reader.put(self.jobs.pop(number))
