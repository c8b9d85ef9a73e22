"""Calling modules what the repository's own file of weights calls them.

`transformers` renames modules from release to release, and a config's `until` must outlast that.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import takewhile


class SavedNames:
    def __init__(self, loaded: Mapping[str, Hashable], saved: Mapping[str, Hashable]) -> None:
        """Each has a fingerprint of each weight, by its name: in the module, and in the file."""
        keys = defaultdict(list)
        for name, fingerprint in saved.items():
            keys[fingerprint].append(name)
        pairs = defaultdict(list)
        for name, fingerprint in loaded.items():
            if len(keys[fingerprint]) == 1:
                own, theirs = name.split(".")[:-1], keys[fingerprint][0].split(".")[:-1]
                for length in range(1, len(own) + 1):
                    pairs[".".join(own[:length])].append((own, theirs))
        self._paths: dict[str, str] = {}
        for path, found in pairs.items():
            own, theirs = (_common_start(side) for side in zip(*found, strict=True))
            # All its weights may lie in one module further in.
            deeper = len(own) - len(path.split("."))
            self._paths[path] = ".".join(theirs[: max(len(theirs) - deeper, 0)])

    def __call__(self, path: str) -> str:
        """A module without weights goes by its parent's path."""
        if not path or path in self._paths:
            return self._paths.get(path, "")
        parent, _, last = path.rpartition(".")
        return f"{self(parent)}.{last}".lstrip(".")

    @property
    def synonyms(self) -> dict[str, str]:
        """The loaded module's paths that differ, where they mean the same layers."""
        return {
            path: saved
            for path, saved in self._paths.items()
            if saved not in ("", path, self(path.rpartition(".")[0]))
        }


def _common_start(paths: Sequence[list[str]]) -> list[str]:
    columns = map(set, zip(*paths, strict=False))
    return [column.pop() for column in takewhile(lambda column: len(column) == 1, columns)]
