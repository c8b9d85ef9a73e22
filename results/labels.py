"""Class names, from the files that training tools and model zoos ship them in."""

import json
import re
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..core.text import read_text
from ..errors import ConfigError

_JSON_START = re.compile(r"""\s*(\{\s*["'\d}]|\[\s*["'\[\]{])""")
_CLASS_NUMBER = re.compile(r"[0-9]{1,9}")
_NUMBERED = re.compile(r"([0-9]{1,9})(?:( ?: | ?:(?!\d))| )(.+)")
_SYNSET = re.compile(r"n[0-9]{8} ([^,]+).*")
# What comes along with text that is copied from a web page, or captured from a terminal.
INVISIBLE = re.compile(r"[\x00\u200b\u2060\ufeff]|\x1b\[[0-9;]*m")


def read_labels(path: Path) -> Mapping[int, str]:
    """Each class's name, by its index in the model's output."""
    text = "\n".join(map(tidy, read_text(path, "labels file").split("\n")))
    is_json = path.suffix.lower() == ".json" or _JSON_START.match(text)
    labels: dict[int, str] = {}
    for index, name in _from_json(text, path) if is_json else _from_lines(text):
        if index in labels:
            raise ConfigError(
                f"{path}: class {index} is both {labels[index]!r} and {name!r}. "
                "Give each class one name."
            )
        labels[index] = name
    if not labels:
        raise ConfigError(f"{path} holds no labels. Write one class a line, in the model's order.")
    return labels


def _from_lines(text: str) -> Iterable[tuple[int, str]]:
    lines = [line for line in text.split("\n") if line and not line.startswith("# ")]
    numbered = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    # Names such as `5 euro` and `10 euro` start with numbers too. A colon or a class 0 tells.
    if len(numbered) == len(lines) and any(match[2] or int(match[1]) == 0 for match in numbered):
        return [(int(match[1]), _without_synset(match[3])) for match in numbered]
    return enumerate(map(_without_synset, lines))


def _without_synset(line: str) -> str:
    return match[1].strip() if (match := _SYNSET.fullmatch(line)) else line


def _from_json(text: str, path: Path) -> Iterable[tuple[int, str]]:
    try:
        # Objects become tuples of pairs, so that a repeated key is seen.
        document = json.loads(text, object_pairs_hook=tuple)
    except json.JSONDecodeError as error:
        raise ConfigError(
            f"{path}:{error.lineno}: this is not valid JSON ({error.msg}). "
            "Check the commas and brackets, and use straight double quotes."
        ) from None
    except (RecursionError, ValueError):
        raise _unknown_form(path) from None

    if isinstance(document, list):
        return [(index, _name(value, path)) for index, value in enumerate(document)]
    if not isinstance(document, tuple):
        raise _unknown_form(path)
    pairs = dict(document).get("id2label", document)
    if not isinstance(pairs, tuple):
        raise _unknown_form(path)
    # In {"1": 0, "2": 1} the keys are names: Keras writes this for folders named by digits.
    if all(_is_class_number(key) and not isinstance(value, int) for key, value in pairs):
        return [(int(key), _name(value, path)) for key, value in pairs]
    if all(_is_class_number(value) for _, value in pairs):
        return [(int(value), tidy(key)) for key, value in pairs]
    raise _unknown_form(path)


def _name(value: Any, path: Path) -> str:
    if isinstance(value, list) and len(value) == 2:  # Keras pairs each name with its WordNet id.
        value = value[1]
    if not isinstance(value, str | int):
        raise _unknown_form(path)
    return tidy(str(value))


def _is_class_number(value: Any) -> bool:
    return isinstance(value, str | int) and bool(_CLASS_NUMBER.fullmatch(str(value).strip()))


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", INVISIBLE.sub("", text)).split())


def _unknown_form(path: Path) -> ConfigError:
    return ConfigError(
        f"{path} is JSON, but not a list or map of class names. "
        'Write ["cat", "dog"], {"0": "cat", "1": "dog"} or {"cat": 0, "dog": 1}.'
    )
