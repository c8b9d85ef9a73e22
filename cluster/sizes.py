"""Amounts of memory and disk, as people write them."""

import re

_SIZE = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,6})?)\s?(?a:([kmgt])(i?)b?)", re.IGNORECASE)

SIZE_WANTED = "a size with its unit, such as 350MB, 1.5GB or 512MiB"


def parse_size(text: str) -> int | None:
    """In bytes, or None if it is no size. MB and M are a million bytes; MiB and Mi are 2**20."""
    match = _SIZE.fullmatch(text.strip())
    if match is None:
        return None
    unit: int = (1024 if match[3] else 1000) ** ("kmgt".index(match[2].lower()) + 1)
    size = round(float(match[1]) * unit)
    return size if 0 < size < 2**62 else None


def size_text(size: int) -> str:
    """What `parse_size` reads as this many bytes."""
    return f"{size / 1e6:f}".rstrip("0").rstrip(".") + "MB"
