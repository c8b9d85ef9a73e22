"""Naming layers after the PyTorch modules that they came from, as in `vit.encoder.layer.5`."""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace

from onnx import NodeProto

from .graph import Graph
from .layers import Layers

SCOPES_KEY = "pkg.torch.onnx.name_scopes"
"""In a node's metadata: the paths of its modules, outermost first, and then its operation."""
_NO_MODULE = "_empty_nn_module_stack"


def module_of(node: NodeProto) -> str | None:
    """Empty for the outermost module, and None if the node does not say."""
    for entry in node.metadata_props:
        if entry.key == SCOPES_KEY:
            try:
                *modules, _ = ast.literal_eval(entry.value)
            except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
                return None
            path = str(modules[-1]) if modules else ""
            return "" if path.startswith(_NO_MODULE) else path
    # The TorchScript exporter writes /encoder/layer.0/Add_1, and /layer1/layer1.0/conv1/Conv.
    if not (match := re.fullmatch(rf"(/.+)?/{re.escape(node.op_type)}(_\d+)?", node.name)):
        return None
    scopes = (match[1] or "").split("/")[1:]
    inner = zip(scopes, [*scopes[1:], ""], strict=False)
    return ".".join(
        scope for scope, after in inner if not re.match(rf"{re.escape(scope)}\.\d", after)
    )


def _modules_of(node: NodeProto) -> tuple[str, ...]:
    """A convolution with its batch norm folded in has only that one's path, but its own weight."""
    if (path := module_of(node)) is None:
        return ()
    if node.op_type == "Conv" and path and node.input[1].endswith(".weight"):
        *outer, _ = path.split(".")
        *theirs, last, _ = node.input[1].split(".")
        if theirs[len(theirs) - len(outer) :] == outer:
            return ".".join([*outer, last]), path
    return (path,)


def by_module(graph: Graph, layers: Layers, synonyms: Mapping[str, str]) -> Layers:
    """`layers` itself, unless PyTorch exported the graph."""
    known = {node: paths for node in layers.of_node if (paths := _modules_of(graph.nodes[node]))}
    if not any(map(any, known.values())) or 2 * len(known) < len(layers.all):
        return layers
    return _ModuleLayers(graph, layers, known, synonyms)


class _ModuleLayers(Layers):
    """The same layers under other names. A name that the graph itself has keeps its meaning."""

    def __init__(
        self,
        graph: Graph,
        plain: Layers,
        modules: Mapping[int, tuple[str, ...]],
        synonyms: Mapping[str, str],
    ) -> None:
        self._graph, self._plain, self._synonyms = graph, plain, synonyms
        held: dict[str, dict[int, None]] = defaultdict(dict)
        for number, layer in enumerate(plain.all):
            for inner in filter(None, (p for node in layer.nodes for p in modules.get(node, ()))):
                parts = inner.split(".")
                for length in range(1, len(parts) + 1):
                    held[".".join(parts[:length])][number] = None
        self._ends = {
            path: tuple(name for number in numbers for name in plain.all[number].outputs)
            for path, numbers in held.items()
        }
        self.all, counts = [], Counter[str]()
        for layer in plain.all:
            path = next((modules[node][0] for node in layer.nodes if node in modules), None)
            name = layer.name if path is None else path
            while path is not None and not (name and self._is_free(name, layer.outputs)):
                stem = f"{path}.{graph.nodes[layer.nodes[0]].op_type.lower()}".lstrip(".")
                name = f"{stem}_{counts[stem]}" if counts[stem] else stem
                counts[stem] += 1
            self._ends[name] = layer.outputs
            self.all.append(replace(layer, name=name))
        self.of_node = {node: layer for layer in self.all for node in layer.nodes}
        self._blocks = [path for path, numbers in held.items() if len(numbers) > 1]

    def find(self, name: str) -> tuple[str, ...]:
        own = self._ends.get(name) or self._ends.get(self._synonyms.get(name, ""), ())
        return self._plain.find(name) or own

    def names(self) -> list[str]:
        return [*self._ends, *self._synonyms, *self._plain.names()]

    def blocks(self) -> Mapping[str, list[str]]:
        ending = defaultdict(list)
        for path in self._blocks:
            last = max(self._graph.producer[end] for end in self.find(path))
            ending[self.of_node[last].name].append(path)
        return ending

    def _is_free(self, name: str, outputs: tuple[str, ...]) -> bool:
        return self._ends.get(name, outputs) == outputs and self._plain.find(name) in ((), outputs)
