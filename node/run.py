"""Running steps: unpack the inputs, compute, pack the outputs, and time each of those."""

import logging
import time
from collections.abc import Mapping, Sequence
from functools import lru_cache

from ..core.values import Array, Tensors
from ..engine.base import CancelToken
from ..engine.sequences import Member
from ..proto.framing import Encoded, encode, packed
from ..proto.sketches import sketches
from .schedule.step import Step

log = logging.getLogger(__name__)


def run_steps(steps: Sequence[Step]) -> None:
    """As one batch. Blocks, and never raises: whatever one frame does, the others must run."""
    inputs = {step: arrays for step in steps if (arrays := _take_inputs(step)) is not None}
    outputs: dict[Step, Tensors] = {}
    if len(inputs) > 1:
        token = CancelToken.of_all([step.token for step in inputs])
        try:
            outputs = _compute(inputs, token)
        except Exception as error:  # Running the frames one by one finds the one at fault.
            if not token.is_cancelled:
                name = steps[0].part.spec.name
                _warn_once(f"A batch of {name} failed, so its frames run apart: {error}")
    for step in list(inputs):
        arrays = inputs.pop(step)
        try:
            if not step.token.is_cancelled:
                _give_outputs(step, (outputs or _compute({step: arrays}, step.token))[step])
        except Exception as error:
            _fail(step, error)


def _take_inputs(step: Step) -> dict[str, Array] | None:
    inputs, step.inputs = step.inputs, {}
    if step.token.is_cancelled:
        return None
    started = time.perf_counter()
    try:
        arrays = {name: tensor.unpacked() for name, tensor in inputs.items()}
        pixels = [name for name, tensor in inputs.items() if tensor.head.pixels]
        return step.part.runner.prepare(arrays, pixels)
    except Exception as error:
        _fail(step, error)
        return None
    finally:
        step.hop.codec_ms = _ms_since(started)


def _compute(inputs: Mapping[Step, Tensors], token: CancelToken) -> dict[Step, Tensors]:
    started = time.perf_counter()
    first = next(iter(inputs))
    if first.state:
        outputs = first.part.runner.advance([_member(*each) for each in inputs.items()], token)
    else:
        outputs = first.part.runner.compute(list(inputs.values()), token)
    compute_ms = _ms_since(started)
    for step in inputs:
        step.hop.batch, step.hop.compute_ms = len(inputs), compute_ms
    return dict(zip(inputs, outputs, strict=True))


def _member(step: Step, inputs: Tensors) -> Member:
    assert step.state
    start = step.piece.position
    return Member(inputs, range(start, start + step.piece.count), step.state.buffers)


def _give_outputs(step: Step, arrays: Tensors) -> None:
    started, hop = time.perf_counter(), step.hop
    if taps := step.heads[0].taps:
        hop.sketches.extend(sketches(arrays, taps))
    arrays = step.part.runner.quantise(arrays)
    forms: dict[tuple[str, int], Encoded] = {}
    for send in step.part.spec.sends:
        stays = step.stays_here(send)
        name, bits = form = send.tensor, 0 if stays else send.packed_bits
        if form not in forms:
            forms[form] = packed(encode(arrays[name]), bits)
        step.outputs.append((send, forms[form]))
        hop.bytes_out += 0 if stays else len(forms[form].data)
    hop.codec_ms += _ms_since(started)
    hop.queue_ms = max(_ms_since(hop.arrived_s) - hop.codec_ms - hop.compute_ms, 0)


def _fail(step: Step, error: Exception) -> None:
    step.error = str(error) or type(error).__name__


@lru_cache(maxsize=32)
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _ms_since(start: float) -> float:
    return (time.perf_counter() - start) * 1000
