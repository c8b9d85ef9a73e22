"""What is known of each key of a config.

A key is declared once, by annotating its field in config.py with a `Key`. Reading, plans, rollouts,
a gateway's requests and the compile cache all work from those. With the defaults, a key is carried
everywhere, changes the cache key, and is refused from a gateway's clients.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

from .entry import Entry

T = TypeVar("T")


@dataclass(frozen=True)
class Key:
    read: Callable[[Entry], Any]
    write: Callable[[Any], object] = lambda value: value
    """For a value that `read` would not take back as it is."""
    locate: Callable[[str, Path], str | Path] | None = None
    """For a top-level key that may name a file: plans relocate it, rollouts copy it, and a gateway
    confines it. It returns a name, such as `resnet18`, unchanged."""
    compiled: bool = True
    """Whether the slices depend on it."""
    from_clients: bool = False
    """Whether a gateway's client may give it."""


def keys_of(section: Any) -> dict[str, Key]:
    """Of a dataclass, or of an instance of one."""
    notes = ((field.name, getattr(field.type, "__metadata__", ())) for field in fields(section))
    return {name: note[0] for name, note in notes if note}


def read_keys(section: type, entries: Mapping[str, Entry]) -> dict[str, Any]:
    """Entries that are not among the section's keys are left to the caller."""
    keys = keys_of(section)
    return {name: keys[name].read(entry) for name, entry in entries.items() if name in keys}


def read_section(section: type[T], entry: Entry) -> T:
    return section(**read_keys(section, entry.fields(keys_of(section))))


def given(section: Any) -> dict[str, Any]:
    """The values that are not their keys' defaults."""
    values = {name: getattr(section, name) for name in keys_of(section)}
    return {
        name: value for name, value in values.items() if value != getattr(type(section), name, None)
    }


def written(section: Any) -> dict[str, Any]:
    """The given values, as a config has them."""
    return {name: keys_of(section)[name].write(value) for name, value in given(section).items()}


def one_or_list(items: Sequence[object]) -> object:
    return items[0] if len(items) == 1 else items


def compiled_values(section: Any) -> dict[str, Any]:
    return {
        name: value for name, value in given(section).items() if keys_of(section)[name].compiled
    }


def files_of(section: Any) -> dict[str, Path]:
    """By the keys that name a file or a folder."""
    return {
        name: Path(value)
        for name, value in given(section).items()
        if (locate := keys_of(section)[name].locate)
        and (Path(value).is_absolute() or locate(str(value), Path(os.devnull)) != value)
    }
