"""Doing slow work once."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from ..core.store import Store, digest_of_values
from ..core.values import Digest
from ..release import VERSION

T = TypeVar("T")


def cached(
    store: Store,
    key: Digest,
    kind: type[T],
    files: Callable[[T], Iterable[Digest]],
    make: Callable[[], T],
) -> T:
    """What `make` returned for this key, unless one of the files that it names has gone bad."""
    adapter = TypeAdapter(kind)
    # Another release may import or cut in a better way. Its files mostly hash the same.
    key = digest_of_values(key, VERSION)
    with suppress(ValidationError):
        earlier = adapter.validate_json(store.note(key) or b"")
        if not store.lacking(files(earlier)):
            return earlier
    value = make()
    store.write_note(key, adapter.dump_json(value))
    return value
