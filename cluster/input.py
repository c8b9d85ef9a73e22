"""The `input` key."""

from ..core.values import Fit, Layout, Order, Resize
from .config import InputSettings
from .entry import Entry, Reader
from .limits import MAX_SIDE


def read_input(section: Entry) -> InputSettings:
    return section.read(InputSettings, _READERS)


def _size(entry: Entry) -> tuple[int, int]:
    sides = entry.items()
    if len(sides) > 2:
        raise entry.must_be("[height, width], or one number for a square")
    remedy = " Write a size as [height, width]."
    return sides[0].count(MAX_SIDE, remedy), sides[-1].count(MAX_SIDE, remedy)


def _crop(entry: Entry) -> float:
    if not 0 < (fraction := entry.number()) <= 1:
        raise entry.must_be("the fraction that is kept, above 0 and at most 1")
    return fraction


def _scale(entry: Entry) -> float:
    if (scale := entry.number()) == 0:
        raise entry.error(f"{entry.place} is 0, which blanks every picture. Use 1 for no scaling.")
    return scale


def _per_channel(entry: Entry) -> tuple[float, ...]:
    numbers = tuple(item.number() for item in entry.items())
    if len(numbers) not in (1, 3):
        raise entry.must_be("one number, or three for the three channels")
    return numbers


def _std(entry: Entry) -> tuple[float, ...]:
    if 0 in (std := _per_channel(entry)):
        raise entry.error(f"{entry.place} holds 0, but pixels are divided by it. Use 1 for none.")
    return std


_READERS: dict[str, Reader] = {
    "size": _size,
    "fit": lambda entry: entry.choice(Fit),
    "crop": _crop,
    "resize": lambda entry: entry.choice(Resize),
    "order": lambda entry: entry.choice(Order),
    "layout": lambda entry: entry.choice(Layout),
    "scale": _scale,
    "mean": _per_channel,
    "std": _std,
}
