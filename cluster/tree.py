"""YAML text or a Python mapping as one tree of entries, with aliases and merges written out."""

import numbers
import os
import re
from collections.abc import Mapping
from dataclasses import replace

import yaml

from .entry import Entry, Place
from .limits import MAX_TEXT, Budget
from .syntax import NULL_TAG, compose

_STANDARD_TAGS = "tag:yaml.org,2002:"
_MERGE_TAG = "tag:yaml.org,2002:merge"
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_CURLY_QUOTES = tuple("\u2018\u2019\u201c\u201d\u201e\xab")
_BULLETS = ("\u2013 ", "\u2014 ", "\u2022 ")


def tree_from_yaml(text: str, file: str) -> Entry:
    top = Place(file, 1)
    node = compose(text, file)
    return Entry(None, top) if node is None else _from_node(node, top, Budget(), 0)


def tree_from_python(mapping: Mapping[str, object]) -> Entry:
    return _from_object(mapping, Place("config"), Budget(), 0)


def _from_node(node: yaml.Node, place: Place, budget: Budget, depth: int) -> Entry:
    budget.spend(place, depth)
    if not node.tag.startswith(_STANDARD_TAGS):
        raise place.error(f"the YAML tag {node.tag!r} is not supported. Write the value itself.")
    if isinstance(node, yaml.MappingNode):
        return Entry(_merged_mapping(node, place, budget, depth), place)
    if isinstance(node, yaml.SequenceNode):
        items = [_from_node(item, _at(item, place), budget, depth + 1) for item in node.value]
        return Entry(items, place)
    return Entry(None if node.tag == NULL_TAG else _scalar(node, place), place)


def _merged_mapping(node: yaml.Node, place: Place, budget: Budget, depth: int) -> dict[str, Entry]:
    own: dict[str, Entry] = {}
    inherited: dict[str, Entry] = {}
    for key_node, value_node in node.value:
        here = _at(key_node, place)
        if key_node.tag == _MERGE_TAG:
            for source in _from_node(value_node, here, budget, depth + 1).items():
                if not isinstance(source.value, dict):
                    raise here.error("`<<` takes the alias of a mapping, as in `<<: *name`.")
                for key, entry in source.value.items():
                    inherited.setdefault(key, entry)
            continue
        if not isinstance(key_node, yaml.ScalarNode):
            raise here.error(
                'a key cannot be a list or a mapping. Put an IPv6 address in quotes: "[::1]:7101".'
            )
        key = _scalar(key_node, here)
        _refuse_repeat(key, own, here)
        own[key] = _from_node(value_node, replace(here, keys=(*place.keys, key)), budget, depth + 1)
    return inherited | own


def _scalar(node: yaml.Node, place: Place) -> str:
    # To YAML these are ordinary letters, so they would end up inside a name.
    if isinstance(node, yaml.ScalarNode) and node.style is None:
        if node.value.startswith(_CURLY_QUOTES):
            raise place.error('this line has curly quotes. Replace them with straight ones: ".')
        if node.value.startswith(_BULLETS):
            raise place.error(f"{place} has a long dash or a bullet. Start list items with `- `.")
    return _text(node.value, place)


def _from_object(value: object, place: Place, budget: Budget, depth: int) -> Entry:
    budget.spend(place, depth)
    if isinstance(value, Mapping):
        fields: dict[str, Entry] = {}
        for name, child in value.items():
            key = _text(name, place)
            _refuse_repeat(key, fields, place)
            here = replace(place, keys=(*place.keys, key))
            fields[key] = _from_object(child, here, budget, depth + 1)
        return Entry(fields, place)
    if isinstance(value, list | tuple):
        return Entry([_from_object(item, place, budget, depth + 1) for item in value], place)
    return Entry(None if value is None else _text(value, place), place)


def _text(value: object, place: Place) -> str:
    if not isinstance(value, str | numbers.Real | os.PathLike):
        raise place.error(
            f"{place} holds a value of type {type(value).__name__}. "
            "Use text, numbers, paths, lists and dicts."
        )
    if isinstance(value, int) and value.bit_length() > 64:
        raise place.error(f"{place} holds a number that is too large.")
    text = (os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)).strip()
    if len(text) > MAX_TEXT:
        raise place.error(f"{place} holds text longer than the limit of {MAX_TEXT:,} characters.")
    if stray := _UNPRINTABLE.search(text):
        raise place.error(
            f"{place} holds the unprintable character U+{ord(stray[0]):04X}. "
            "If it is a path with backslashes, put it in single quotes."
        )
    return text


def _refuse_repeat(key: str, fields: Mapping[str, Entry], place: Place) -> None:
    if key in fields:
        first = f", first on line {fields[key].place.line}" if place.line else ""
        raise place.error(f"'{key}' appears twice in {place}{first}. Remove or rename one.")


def _at(node: yaml.Node, place: Place) -> Place:
    return replace(place, line=node.start_mark.line + 1)
