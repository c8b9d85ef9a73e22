"""Text to YAML nodes, with a remedy for each of the usual slips."""

import re
from typing import Any

import yaml

from ..errors import ConfigError
from .entry import Place
from .limits import Budget

NULL_TAG = "tag:yaml.org,2002:null"

# What comes along with text that is copied from a web page or a chat.
_INVISIBLE = re.compile("[\u200b\u2060\ufeff]")
_ODD_SPACE = re.compile("[\t\xa0\u2000-\u200a\u202f\u205f\u3000]")
_TAB_INDENT = re.compile(r" *\t\s*[^\s#]")

_REMEDY_BY_LINE = {
    r"""(?<!["'])\[[0-9a-fA-F]*:[0-9a-fA-F]*:[\w:.%]*\]|[\[,] *::""": (
        'Put an IPv6 address in quotes: "[::1]:7101".'
    ),
    "[\u2018\u2019\u201c\u201d\u201e]": 'Replace the curly quotes with straight ones: ".',
    r'"[^"]*\\': "Put a path with backslashes in single quotes.",
    r"^ *[A-Za-z_]\w*:[^\s\d]": "Put a space after the colon.",
    r"^ *\w+ *=": "Write `key: value`, with a colon.",
    r"^ *```": "Remove the lines of backticks around the text.",
    r"^ *-[^\s-]": "Put a space after the dash.",
}
_REMEDY_BY_CONTEXT = {
    "flow": "Check that each bracket is closed, with commas between the items.",
    "quoted": "Close the quotes.",
    "simple key": "Each line needs the form `key: value` or `- item`.",
    "next token": "Put a value that starts with this character in quotes.",
    "alias": "Define the anchor before its alias, or put a value that starts with * in quotes.",
    "anchor": "Give each anchor a name of its own, or put a value that starts with & in quotes.",
}
_USUAL_REMEDY = (
    "Check the indentation and the colons of this line and the one above: "
    "keys of one level start in the same column."
)


def compose(text: str, file: str) -> yaml.Node | None:
    """The file's one document, or None if it has only comments."""
    text = _INVISIBLE.sub("", text)
    for number, line in enumerate(text.split("\n"), 1):
        if _TAB_INDENT.match(line):
            raise Place(file, number).error("this line is indented with a tab. Use spaces.")
    documents = _documents(_ODD_SPACE.sub(" ", text), file)
    if len(documents) > 1:
        raise Place(file, documents[1].start_mark.line + 1).error(
            "a second YAML document starts here. Remove the `---` above it."
        )
    return documents[0] if documents else None


class _BoundedLoader(yaml.SafeLoader):
    def __init__(self, text: str, file: str) -> None:
        super().__init__(text)
        self._file = file
        self._budget = Budget()
        self._depth = 0

    @property
    def place(self) -> Place:
        return Place(self._file, self.line + 1)

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        self._budget.spend(self.place, self._depth)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


def _documents(text: str, file: str) -> list[yaml.Node]:
    if stray := yaml.reader.Reader.NON_PRINTABLE.search(text):
        raise Place(file, text.count("\n", 0, stray.start()) + 1).error(
            f"this line holds the unprintable character U+{ord(stray[0]):04X}. Remove it."
        )
    loader = _BoundedLoader(text, file)
    nodes = []
    try:
        while loader.check_node():
            nodes.append(loader.get_node())
    except yaml.MarkedYAMLError as error:
        raise _explain(error, text.split("\n"), file) from None
    except (ValueError, OverflowError):  # PyYAML lets these out for an escape such as "\UFFFFFFFF".
        raise loader.place.error("this is not valid YAML: a number is out of range.") from None
    return [node for node in nodes if node is not None and node.tag != NULL_TAG]


def _explain(error: yaml.MarkedYAMLError, lines: list[str], file: str) -> ConfigError:
    what = f"{error.context or ''} {error.problem}"
    # What is left open is only noticed further down: point at where it began.
    left_open = any(word in what for word in ("flow", "quoted", "simple key"))
    mark = (error.context_mark if left_open else None) or error.problem_mark
    index = min(mark.line, len(lines) - 1) if mark else 0

    # A line that lacks its `: ` runs on into the next, and YAML stumbles there.
    above = [n for n in range(index) if lines[n].partition("#")[0].strip()][-1:]
    suspects = [index, *above] if re.search("mapping values|document start", what) else [index]
    for suspect in suspects:
        for pattern, remedy in _REMEDY_BY_LINE.items():
            if re.search(pattern, lines[suspect].partition(" #")[0]):
                return Place(file, suspect + 1).error(f"this is not valid YAML. {remedy}")

    remedy = next((r for word, r in _REMEDY_BY_CONTEXT.items() if word in what), _USUAL_REMEDY)
    return Place(file, index + 1).error(f"this is not valid YAML ({error.problem}).\n{remedy}")
