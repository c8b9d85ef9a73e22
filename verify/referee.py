"""Judging a plan on its own nodes, against the exact model's answers to a source's frames."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace

from ..cluster.config import WHOLE, Config
from ..engine.base import EngineError
from ..errors import ConfigError, FrameError, ModelError
from ..initializer.blocking import in_order
from ..initializer.compile import compile_config
from ..initializer.inputs import prepare
from ..initializer.precision import count_frames, frame_digest, open_ending, spread
from ..launchers.running import open_cluster
from ..models.local_run import Uncut
from ..results.tasks.choose import scoring_for
from ..sources.frame import Frame
from .answers import Answer, Tally, answer_of, is_empty

log = logging.getLogger(__name__)

_FEWEST_FRAMES = 10
_MOST_FRAMES = 300


class Referee:
    """SOURCE's frames, and the exact model's answers to those that are judged."""

    def __init__(self, config: Config, source: str) -> None:
        """Raises at once if the model or the source will not do."""
        self.source = source
        self._exact = compile_config(replace(config, precision=None, roles=(WHOLE,)))
        self._scoring = scoring_for(self._exact, config)
        self.total = count_frames(open_ending(source, "with --min-agreement, SOURCE"))
        self._expected: dict[int, tuple[str, Answer]] = {}
        """By the frame's number, with its digest."""
        self.typical: Frame | None = None
        if self.total < _FEWEST_FRAMES:
            raise ConfigError(
                f"--min-agreement needs {_FEWEST_FRAMES} frames at the very least, but {source} "
                f"has {self.total}. Give it 100 or more, like those that the model will get."
            )
        self._find_answers()

    def without(self, digests: frozenset[str]) -> dict[int, Answer]:
        """The answers to all other frames than these. Raises if they are too few to judge on."""
        answers = {
            n: answer for n, (digest, answer) in self._expected.items() if digest not in digests
        }
        useful = sum(not is_empty(answer) for answer in answers.values())
        if useful < _FEWEST_FRAMES:
            raise ConfigError(
                f"--min-agreement needs {_FEWEST_FRAMES} frames at the very least to judge on, but "
                f"{self.source} has {useful} in which {self._exact.model.name} finds something"
                f"{' and that do not calibrate int8' * bool(digests)}. Give it 100 or more."
            )
        return answers

    def judge(self, config: Config, expected: Mapping[int, Answer], least: float) -> Tally:
        """On the config's nodes. It stops once the share cannot be reached."""
        tally, left = Tally(), len(expected)
        with ExitStack() as resources:
            pipeline = open_cluster(resources, config, start_nodes=False).pipeline
            frames = (frame for _, frame in self._frames(set(expected)))
            results = in_order(frames, pipeline.submit, lambda: pipeline.capacity)
            resources.enter_context(closing(results))
            for answer, result in zip(expected.values(), results, strict=True):
                tally.add(
                    None if result.error else answer_of(self._scoring, result.outputs), answer
                )
                left -= 1
                if (tally.frames.hits + left) / (tally.frames.count + left) < least:
                    break
        return tally

    def _frames(self, numbers: set[int]) -> Iterator[tuple[int, Frame]]:
        with closing(open_ending(self.source, "SOURCE")) as feed:
            yield from (each for each in enumerate(feed) if each[0] in numbers)

    def _find_answers(self) -> None:
        exact, deployment = self._exact, self._exact.deployment
        log.info("Finding the exact model's answers")
        whole = Uncut(exact.model, deployment)
        for number, frame in self._frames(set(spread(self.total, _MOST_FRAMES))):
            try:
                inputs = prepare(frame, exact)
                outputs = whole.run(inputs.tensors, inputs.are_pixels)
            except (FrameError, EngineError) as error:
                log.warning("Judging without %s: %s", frame.source, error)
                continue
            if (answer := answer_of(self._scoring, outputs)) is None:
                raise ModelError(
                    f"--min-agreement compares top classes or boxes, but {exact.model.name} gives "
                    f"neither for {frame.source}. For a detector, add `decode`. For other models, "
                    "set `precision` yourself: `layerline verify` then reports the error."
                )
            self.typical = self.typical or frame
            self._expected[number] = frame_digest(inputs), answer
        if all(is_empty(answer) for _, answer in self._expected.values()):
            raise ConfigError(
                f"{exact.model.name} finds nothing in the frames of {self.source}, so any plan "
                "would agree with it. Name frames with things in them."
            )
