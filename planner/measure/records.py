"""A file of measurements: written as a cache, and read from there or from a user's own copy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

import yaml

from ...cluster.addresses import read_address, read_count
from ...cluster.entry import Entry
from ...cluster.yaml_tree import tree_from_yaml
from ...core.text import read_text
from ...core.values import Address, Codec
from ..costs.estimates import usual_machine
from ..costs.facts import Chain, CodecCost, Machine

VERSION = 1

_PARTS = 1_000_000
_PARTS_IN_A_ROW = 100
_LINK_KEYS = ("megabits", "message_ms", "megabyte_ms")
_NUMBER_KEYS = (*_LINK_KEYS, "round_trip_ms", "batched_dense", "batched_other", "int8_speedup")
_NEEDED_KEYS = ("nodes", "model_ms", "memory", "megabits")
_KEYS = (
    *dict.fromkeys([*_NEEDED_KEYS, *_NUMBER_KEYS]),
    *("own_memory", "lean_factor", "codecs", "layers", "lean_layers", "hardware"),
)
_HEADING = """\
# Measurements of nodes. To try others, edit a copy and run `layerline plan --what-if COPY`.
# All that are listed then count, so take out those of other clusters.
# A machine needs only `nodes` (addresses or a count), `model_ms`, `memory` and `megabits`.
"""


@dataclass(frozen=True)
class Record:
    machine: Machine
    addresses: tuple[Address, ...] = ()
    count: int = 0
    """Of nodes that have no address yet."""
    hardware: str = ""


@dataclass(frozen=True)
class Records:
    machines: Sequence[Record] = ()
    initializer: Machine = Machine(megabits=1000)  # noqa: RUF009  It is frozen.


def read_records(path: Path, chain: Chain) -> Records:
    top = tree_from_yaml(read_text(path, "file of measurements"), str(path))
    stated = top.value.get("version") if isinstance(top.value, dict) else None
    if stated and stated.count(10**6) != VERSION:
        raise stated.error(
            f"this file has version {stated.value}, and this release reads version {VERSION}. "
            "Upgrade Layerline."
        )
    fields = top.fields(("version", "model", "initializer", "machines"))
    if "machines" not in fields:
        raise top.error(
            "the file lists no machines. The smallest is:\n  version: 1\n  machines:\n"
            "    - {nodes: 4, model_ms: 600, memory: 1GB, megabits: 100}"
        )
    own = fields["initializer"].fields(_LINK_KEYS) if "initializer" in fields else {}
    records = [_record(entry, chain) for entry in fields["machines"].items()]
    listed = [address for record in records for address in record.addresses]
    for address in (address for address in listed if listed.count(address) > 1):
        raise fields["machines"].error(f"{address} is listed twice. Keep one of its entries.")
    return Records(records, replace(Records.initializer, **_numbers(own)))


def records_text(records: Records, model: str) -> str:
    own = {key: _short(getattr(records.initializer, key)) for key in _LINK_KEYS}
    content = {"version": VERSION, "model": model, "initializer": own}
    content["machines"] = [_entry(record) for record in records.machines]
    return _HEADING + yaml.safe_dump(
        content, sort_keys=False, default_flow_style=None, width=10_000
    )


def _record(entry: Entry, chain: Chain) -> Record:
    fields = entry.fields(_KEYS)
    for key in (key for key in _NEEDED_KEYS if key not in fields):
        raise entry.error(f"this machine has no `{key}`. Each needs {', '.join(_NEEDED_KEYS)}.")
    machine = usual_machine(chain, _positive(fields["model_ms"]))
    fast = _layers(fields.get("layers"), machine.layers_ms, machine.model_ms)
    factor = _positive(fields["lean_factor"]) if "lean_factor" in fields else None
    lean_ms = factor * machine.model_ms if factor else sum(machine.lean_ms)
    sizes: dict[str, Any] = {
        key: fields[key].size() for key in ("memory", "own_memory") if key in fields
    }
    machine = replace(
        machine,
        layers_ms=fast,
        lean_ms=_layers(fields.get("lean_layers"), fast, lean_ms),
        codecs={**machine.codecs, **(_codecs(fields["codecs"]) if "codecs" in fields else {})},
        **sizes,
        **_numbers(fields),
    )
    hardware = fields["hardware"].text() if "hardware" in fields else ""
    if count := read_count(fields["nodes"]):
        return Record(machine, count=count)
    return Record(machine, tuple(map(read_address, fields["nodes"].items())), hardware=hardware)


def _numbers(fields: dict[str, Entry]) -> dict[str, Any]:
    return {
        key: _positive(entry, or_zero=key.endswith(("_ms", "_speedup")))
        for key, entry in fields.items()
        if key in _NUMBER_KEYS
    }


def _positive(entry: Entry, or_zero: bool = False) -> float:
    number = entry.number()
    if not (0 if or_zero else 1e-6) <= number <= 1e12:
        raise entry.must_be("0 or more" if or_zero else "above 0")
    return number


def _codecs(section: Entry) -> dict[Any, CodecCost]:
    costs = {}
    for codec, entry in section.fields(get_args(Codec)[1:]).items():
        if len(entry.items()) != 2:
            raise entry.must_be("two times, in ms for a megabyte: [ENCODE, DECODE]")
        costs[codec] = CodecCost(*(_positive(item, or_zero=True) for item in entry.items()))
    return costs


def _layers(entry: Entry | None, usual: Sequence[float], total_ms: float) -> tuple[float, ...]:
    """Only the proportions are read, so that one number makes a machine faster."""
    parts = usual
    if entry:
        words = [word for row in entry.items() for word in row.text("numbers").split()]
        parts = [_positive(replace(entry, value=word), or_zero=True) for word in words]
        if len(parts) != len(usual):
            raise entry.error(
                f"{entry.place} has {len(parts)} times, but the model has {len(usual)} "
                "layers. They are those of another model: remove them, and set `model_ms`."
            )
        if not any(parts):
            raise entry.must_be("times that are not all 0")
    scale = total_ms / math.fsum(parts)
    return tuple(scale * part for part in parts)


def _entry(record: Record) -> dict[str, Any]:
    machine = record.machine

    def rows(times: Sequence[float]) -> list[str]:
        scale = _PARTS / sum(times)
        parts = [str(max(round(scale * time), 1)) for time in times]
        starts = range(0, len(parts), _PARTS_IN_A_ROW)
        return [" ".join(parts[start : start + _PARTS_IN_A_ROW]) for start in starts]

    return {
        "nodes": list(map(str, record.addresses)),
        "hardware": record.hardware or None,
        "model_ms": _short(machine.model_ms),
        "memory": f"{machine.memory / 1e6:.1f}MB",
        "own_memory": f"{machine.own_memory / 1e6:.1f}MB",
        **{key: _short(getattr(machine, key)) for key in _NUMBER_KEYS},
        "lean_factor": _short(sum(machine.lean_ms) / machine.model_ms),
        "codecs": {codec: [*map(_short, cost)] for codec, cost in machine.codecs.items()},
        "layers": rows(machine.layers_ms),
        "lean_layers": rows(machine.lean_ms),
    }


def _short(number: float) -> float:
    return float(f"{number:.4g}")
