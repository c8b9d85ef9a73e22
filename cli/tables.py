"""Tables, and the figures in them."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from ..core.text import printable


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A heading that starts with `>` has its column set right.

    Cells are never cut short or wrapped: users copy layer names and addresses from them.
    """
    lines = [[heading.lstrip(">") for heading in headings], *([*map(printable, r)] for r in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def padded(cell: str, heading: str, width: int) -> str:
        gap = " " * (width - cell_len(cell))
        return gap + cell if heading.startswith(">") else cell + gap

    return "\n".join("  ".join(map(padded, line, headings, widths)).rstrip() for line in lines)


def amount(value: float | None, unit: str = "") -> str:
    """Three digits or so, with a decimal prefix: 3.21 MB."""
    if value is None:
        return "?"
    prefixes = ["", "k", "M", "G", "T"]
    while value >= 999.5 and len(prefixes) > 1:
        value /= 1000
        del prefixes[0]
    return f"{value:.3g} {prefixes[0]}{unit}".rstrip()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
