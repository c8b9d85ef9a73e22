"""The README and the guides, read as a Markdown renderer reads them."""

import re
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from markdown_it import MarkdownIt

from support import CHECKOUT

DATA_LANGUAGES = ("text", "yaml", "json", "csv")


@dataclass(frozen=True)
class Example:
    """One shell command, or one block in another language."""

    language: str
    text: str


@dataclass(frozen=True)
class Page:
    path: Path

    def __str__(self):
        return self.path.name

    @cached_property
    def text(self):
        return self.path.read_text(encoding="utf-8")

    @cached_property
    def _blocks(self):
        return MarkdownIt("commonmark").enable("table").parse(self.text)

    @property
    def _inline(self):
        return [child for block in self._blocks for child in block.children or ()]

    @cached_property
    def examples(self):
        examples = []
        for block in self._blocks:
            if block.type in ("fence", "code_block"):
                starts_as_command = re.match(r"[a-z]", block.content)
                language = block.info or ("sh" if starts_as_command else "text")
                texts = split_commands(block.content) if language == "sh" else [block.content]
                examples += [Example(language, text) for text in texts]
        return examples

    def written_in(self, language):
        return [example.text for example in self.examples if example.language == language]

    @property
    def code_spans(self):
        return [token.content for token in self._inline if token.type == "code_inline"]

    @property
    def links(self):
        targets = (token.attrGet("href") or token.attrGet("src") for token in self._inline)
        return [target for target in targets if target]

    @property
    def anchors(self):
        """As GitHub makes them."""
        anchors = []
        for opening, title in zip(self._blocks, self._blocks[1:], strict=False):
            if opening.type == "heading_open":
                words = "".join(token.content for token in title.children).lower()
                anchors.append(re.sub(r"[^\w\- ]", "", words).replace(" ", "-"))
        return anchors

    def section(self, title):
        """The text from that heading to the next of its rank, or nothing."""
        found = re.search(rf"^## {title}\n.*?(?=^## |\Z)", self.text, re.MULTILINE | re.DOTALL)
        return found[0] if found else ""


def split_commands(block):
    """The shell says where each ends, be it after a quote, a loop or a here-document."""
    commands, command = [], ""
    for line in block.splitlines(keepends=True):
        command += line
        if not line.endswith("\\\n") and _is_complete(command):
            commands.append(command.strip())
            command = ""
    assert not command, f"this command never ends:\n{command}"
    return [command for command in commands if command]


def _is_complete(command):
    if not re.search(r"""['"(|&]|<<|\b(do|then)\b""", command):
        return True
    check = subprocess.run(["bash", "-n"], input=command, capture_output=True, text=True)
    return not check.returncode and not check.stderr


README = Page(CHECKOUT / "README.md")
GUIDES = [Page(path) for path in sorted((CHECKOUT / "docs").glob("*.md"))]
PAGES = [README, *GUIDES]
NAMED = {str(page): page for page in PAGES}
