"""The names by which a Keras model is cut.

A layer goes by its own name wherever that is enough. `shared#2` is the second call of a layer,
and `base/conv` is a layer of the nested model `base`. Any end of a path will do, if no other path
ends so.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from ...layers import Names

_BLOCK = re.compile(r"(block\d+[a-z]?)_")


@dataclass
class Call:
    """One call of a layer or of a nested model."""

    layer: str
    tensors: tuple[str, ...] = ()
    inner: list["Call"] = field(default_factory=list)


def name_calls(calls: list[Call]) -> tuple[Names, Names]:
    """The layers in running order, each under one name; and all other names."""
    paths = list(_with_paths(calls, ()))
    uses = Counter(suffix for path, _ in paths for suffix in _suffixes(path))
    layers: dict[str, tuple[str, ...]] = {}
    others: dict[str, tuple[str, ...]] = defaultdict(tuple)
    for path, call in paths:
        in_full = "/".join(path)
        shortest = path[-1] if uses[path[-1]] == 1 else in_full
        (others if call.inner else layers)[shortest] = call.tensors
        for suffix in _suffixes(path):
            if suffix != shortest and (suffix == in_full or uses[suffix] == 1):
                others[suffix] = call.tensors
    taken = {*layers, *others}
    for _, call in paths:
        if call.layer not in taken:  # A name that several calls share means all of them.
            others[call.layer] += call.tensors
        if (block := _BLOCK.match(call.layer)) and block[1] not in taken:
            others[block[1]] = call.tensors
    return layers, dict(others)


def _suffixes(path: tuple[str, ...]) -> list[str]:
    return ["/".join(path[start:]) for start in range(len(path))]


def _with_paths(
    calls: list[Call], parent: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], Call]]:
    in_all = Counter(call.layer for call in calls)
    so_far: Counter[str] = Counter()
    for call in calls:
        so_far[call.layer] += 1
        number = f"#{so_far[call.layer]}" if in_all[call.layer] > 1 else ""
        path = (*parent, call.layer + number)
        yield from _with_paths(call.inner, path)
        yield path, call
