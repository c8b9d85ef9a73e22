"""Putting each frame through the uncut model, and through every trial."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..core.values import Tensors
from ..engine.base import EngineError
from ..errors import ConfigError, FrameError
from ..initializer.inputs import Inputs, prepare
from ..initializer.pipeline import Pipeline
from ..models.compile.compiler import Compiled
from ..models.local_run import Engines, Made, Slices, Uncut, normalise
from ..results.tasks.scoring import Scoring
from ..sources.frame import Frame
from .agreement import Accuracy, Agreement, class_count
from .trials import Traffic, Trial
from .truth import Truth


class Comparison:
    """Keeps sums only, and nothing of any frame."""

    def __init__(
        self,
        compiled: Compiled,
        truth: Truth | None,
        pipeline: Pipeline | None,
        say: Callable[[str], None],
    ) -> None:
        deployment = compiled.deployment
        self._compiled = compiled
        self._truth = truth
        self._say = say
        self._pipeline = pipeline
        self._scoring = Scoring(inner=deployment.outputs.keys() - compiled.model.graph.outputs)
        self._whole = Uncut(compiled.model, deployment)
        self._engines: Engines = {}
        self._by_cut: dict[str, list[tuple[Trial, Slices | Pipeline]]] = {}
        self.uncut = Accuracy(self._scoring)
        self.frames = 0
        self.unusable = 0
        """Frames that could not be read, or that the uncut model failed on."""

    @property
    def trials(self) -> Sequence[Trial]:
        return [trial for trials in self._by_cut.values() for trial, _ in trials]

    def add_trial(
        self, cut: str, compress: str, traffic: Traffic, rtol: float, atol: float
    ) -> None:
        deployment = traffic.deployment
        lossy = any(edge.stands_for for edge in deployment.edges)
        agreement = Agreement(rtol, atol, self._scoring, lossy)
        trial = Trial(cut, compress, traffic, agreement, Accuracy(self._scoring))
        runner = self._pipeline or Slices(deployment, self._compiled.model.store, self._engines)
        self._by_cut.setdefault(cut, []).append((trial, runner))

    def add(self, frame: Frame) -> None:
        """Raises FrameError or EngineError if the uncut model has no answer to compare with."""
        content = frame.load_for(self._compiled.deployment.picture)
        frame = replace(frame, load=lambda: content)  # So that nodes get the very same pixels.
        inputs = prepare(frame, self._compiled)
        expected = self._whole.run(self._as_the_model_takes(inputs))
        if (true_class := self._true_class(frame, expected)) is not None:
            self.uncut.add(expected, true_class)
        self.frames += 1
        for trials in self._by_cut.values():
            exact: Made = {}
            for trial, runner in trials:
                try:
                    outputs = _run(runner, frame, inputs, exact, trial.traffic)
                except (FrameError, EngineError) as error:
                    trial.failures += 1
                    which = f", cut at {trial.name}" if len(self.trials) > 1 else ""
                    self._say(f"{frame.source}{which}: {error}")
                    continue
                trial.agreement.add(frame.source, outputs, expected)
                if true_class is not None:
                    trial.accuracy.add(outputs, true_class)

    def _true_class(self, frame: Frame, expected: Tensors) -> int | None:
        if self._truth is None:
            return None
        if not (count := class_count(self._scoring, expected)):
            raise ConfigError(
                "--truth is for a model whose only output is a score for each class. "
                "Without it, `verify` reports the error against the uncut model."
            )
        true_class = self._truth.classes.get(frame.source)
        if true_class is not None and true_class >= count:
            reason = f"Pictures whose class is past the model's classes, 0 to {count - 1}"
            self._truth.leave_out(reason, str(true_class))
            return None
        return true_class

    def _as_the_model_takes(self, inputs: Inputs) -> Tensors:
        picture = self._compiled.deployment.picture
        if not (inputs.are_pixels and picture):
            return inputs.tensors
        [kind] = self._compiled.deployment.inputs
        return {kind.name: normalise(inputs.tensors[kind.name], picture, kind)}


def _run(
    runner: Slices | Pipeline, frame: Frame, inputs: Inputs, exact: Made, traffic: Traffic
) -> Tensors:
    if isinstance(runner, Slices):
        made = runner.run_parts(inputs.tensors, inputs.are_pixels, exact)
        traffic.add(made)
        return runner.outputs(made)
    result = runner.submit(frame).result()
    if result.error is not None:
        raise FrameError(result.error)
    traffic.add_hops(result.hops)
    return result.outputs
