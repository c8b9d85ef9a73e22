"""A module or a program as an ONNX file, with samples of PyTorch's own answers."""

import ast
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from torch.utils import _pytree as pytree  # It has no public twin yet.

from ....errors import ModelError
from ...graph import all_nodes, subgraphs
from ...model import Traits
from ...module_paths import SCOPES_KEY
from ..converter import ONNX_FILE, SAMPLE_FILES, Progress

_OPSET = 20
"""The first with Gelu. Every runtime that we support reads it."""
_TRAINING_FLAGS = {"aten.batch_norm.default": 5, "aten.dropout.default": 2}
"""The position of each one's argument."""


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any] = {}


@dataclass(frozen=True)
class Source:
    model: Any
    """A module, or an exported program."""
    calls: Sequence[Call]
    """It is traced with the first, and checked with all."""
    dynamic_shapes: Any = None
    traits: Traits = field(default_factory=Traits)
    renamed: Callable[[str], str] = str
    """Gives the path that a module goes by."""


def with_example(module: Any, example: object) -> Source:
    """`example` is the one input, a tuple or list of them, or a dict of them by name."""
    if isinstance(example, Mapping):
        call = Call((), dict(example))
    else:
        call = Call(tuple(example) if isinstance(example, tuple | list) else (example,))
    # Copies, as the exporter would take one tensor that is given twice for one input.
    call = _copied(Call(*pytree.tree_map_only(np.ndarray, torch.tensor, tuple(call))))
    if not _tensors(call):
        raise ModelError(
            "`example` must be a tensor, a tuple of them, or a dict of them by name, but it is of "
            f"type {type(example).__name__}."
        )
    return Source(module, [call, _with_other_values(call)])


def load_program(path: Path) -> Source:
    with explaining("PyTorch cannot load it", "Export it again, with the PyTorch that is here."):
        with path.open("rb") as file:  # Given a path, it insists on the suffix.
            program = torch.export.load(file)
        call = Call(*program.example_inputs)
    for node in program.graph.nodes:
        position = _TRAINING_FLAGS.get(str(node.target))
        if position and True in node.args[position : position + 1]:
            raise ModelError(
                "it was exported in training mode. Call `model.eval()`, and export it again."
            )
    return Source(program, [call, _with_other_values(call)])


def _copied(call: Call) -> Call:
    return Call(*pytree.tree_map_only(torch.Tensor, lambda t: t.detach().clone(), tuple(call)))


def _with_other_values(call: Call) -> Call:
    """An example is often all zeros, which hides most faults."""
    random = torch.Generator().manual_seed(0)

    def other(tensor: Any) -> Any:
        is_float = tensor.is_floating_point()
        return torch.rand(tensor.shape, generator=random).to(tensor) if is_float else tensor

    return Call(*pytree.tree_map_only(torch.Tensor, other, tuple(call)))


def export(source: Source, scratch: Path, progress: Progress) -> None:
    is_program = isinstance(source.model, torch.export.ExportedProgram)
    module, first = source.model.module() if is_program else source.model, source.calls[0]
    if torch.bfloat16 in {each.dtype for each in (*module.parameters(), *_tensors(first))}:
        raise ModelError(
            "it computes in bfloat16, which nodes cannot. Call `.float()` on it and its example."
        )
    with nullcontext() if is_program else _evaluating(module), torch.no_grad(), _quietly():
        with explaining("it fails on its example", "Check the example's shapes and types."):
            names = _output_names(_write_sample(module, first, scratch, 0))
        with explaining("it fails on random inputs", "Export it to ONNX yourself."):
            for number, call in enumerate(source.calls[1:], 1):
                _write_sample(module, call, scratch, number)
        progress("converting it to ONNX")
        with explaining(
            "PyTorch cannot export it", "Export it to ONNX another way, and name that file."
        ):
            program = torch.onnx.export(
                source.model,
                first.args,
                kwargs=dict(first.kwargs),
                dynamic_shapes=source.dynamic_shapes,
                opset_version=_OPSET,
                dynamo=True,
                verbose=False,
            )
        program.save(scratch / ONNX_FILE, external_data=True)
    model = onnx.load(scratch / ONNX_FILE, load_external_data=False)
    _rename(model.graph, names, source.renamed)
    source.traits.attach(model)
    (scratch / ONNX_FILE).write_bytes(model.SerializeToString())


def _write_sample(module: Any, call: Call, scratch: Path, number: int) -> Any:
    """Returns the outputs. The module gets copies, as it may change its inputs in place."""
    args, kwargs = _copied(call)
    outputs = module(*args, **kwargs)
    arrays = [tensor.detach().cpu().numpy() for tensor in (*_tensors(call), *_tensors(outputs))]
    np.savez(scratch / SAMPLE_FILES.format(number), *arrays)
    return outputs


def _tensors(tree: object) -> list[Any]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _output_names(outputs: object) -> list[str]:
    """After their keys, in a dict or a named tuple."""
    paths = [path for path, leaf in pytree.tree_leaves_with_path(outputs) if torch.is_tensor(leaf)]
    if not paths:
        raise ModelError("it returns no tensor, so there is nothing to run.")
    names = [".".join(str(key).strip("[]'.") for key in path) for path in paths]
    return [name if name[:1].isalpha() else f"output.{name}".rstrip(".") for name in names]


def _rename(graph: onnx.GraphProto, outputs: list[str], renamed: Callable[[str], str]) -> None:
    """The exporter calls tensors `linear` or `relu`, which would hide modules of those names."""
    new = {name: f"{name}:0" for node in graph.node for name in node.output if name}
    for value in graph.input:  # It renames an input that is also returned.
        if value.name.removesuffix("_orig") in new:
            new[value.name] = value.name.removesuffix("_orig")
    for weight in (weight for weight in graph.initializer if weight.name in outputs):
        new[weight.name] = f"{weight.name}:0"
        weight.name += ":0"
    taken = {new.get(value.name, value.name) for value in graph.input}
    for value, name in zip(graph.output, outputs, strict=False):
        new[value.name] = f"{name}_output" if name in taken else name
    for value in (*graph.input, *graph.output):
        value.name = new.get(value.name, value.name)
    for node in all_nodes(graph):
        for names in (node.input, node.output):
            names[:] = [new.get(name, name) for name in names]
        for value in (value for body in subgraphs(node) for value in body.output):
            value.name = new.get(value.name, value.name)
        for entry in (entry for entry in node.metadata_props if entry.key == SCOPES_KEY):
            *modules, operation = ast.literal_eval(entry.value) or [""]
            entry.value = repr([renamed(modules[-1] if modules else ""), operation])


@contextmanager
def explaining(problem: str, remedy: str) -> Iterator[None]:
    """PyTorch and the libraries on it raise every kind of exception, with pages of text."""
    try:
        yield
    except ModelError:
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        reason = next(filter(None, map(str.strip, str(cause).splitlines())), type(cause).__name__)
        raise ModelError(f"{problem}: {reason.rstrip('.'):.400}.\n{remedy}") from None


@contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    """The module is its owner's, and is left as it was."""
    modes = {each: each.training for each in module.modules()}
    buffers = [(buffer, buffer.clone()) for buffer in module.buffers()]
    module.eval()
    try:
        yield
    finally:
        for buffer, values in buffers:
            buffer.data.copy_(values)
        module.train(modes[module])
        for each, mode in modes.items():
            each.training = mode


@contextmanager
def _quietly() -> Iterator[None]:
    loggers = {
        log: log.level for log in map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir"))
    }
    for log in loggers:
        log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for log, level in loggers.items():
            log.setLevel(level)
