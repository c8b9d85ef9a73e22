"""The `roles` key."""

import shlex
from dataclasses import replace

from ..core.values import Address
from ..errors import ConfigError, did_you_mean
from .addresses import mistyped_address, read_count, read_distinct
from .config import Config, Replicas, Role
from .entry import Entry
from .keys import keys_of, read_keys

PLACEMENT_KEYS = ("nodes", "shards", "tiles")
_ROLE_KEYS = tuple(dict.fromkeys(("until", *PLACEMENT_KEYS, *keys_of(Role))))


def require_roles(config: Config) -> None:
    """For commands that work on one fixed cut."""
    if not config.roles:
        raise ConfigError(
            f"{config.origin.name} has no roles, so each run chooses its own cut, and this command "
            "needs a fixed one. Write a plan, and name that file with --config:\n"
            f"  layerline plan --config {shlex.quote(config.origin.name)} --output planned.yaml"
        )


def find_role(config: Config, name: str) -> Role:
    if not config.roles:
        raise ConfigError(
            f"{config.origin.name} has no roles. Leave out --role, and the node takes one of the "
            "addresses under `nodes`."
        )
    roles = {role.name: role for role in config.roles}
    if name not in roles:
        raise ConfigError(
            f"{config.origin.name} has no role '{name}'.{did_you_mean(name, roles)}\n"
            f"Its roles are: {', '.join(roles)}."
        )
    return roles[name]


def read_roles(section: Entry) -> tuple[Role, ...]:
    wanted = "role names, each with its `nodes`, `shards` or `tiles` indented below it"
    entries = section.mapping(wanted)
    if not entries:
        raise section.must_be(wanted)
    roles = tuple(_read_role(name, entry) for name, entry in entries.items())
    open_ended = [role.name for role in roles if not role.until]
    if len(open_ended) > 1:
        first, second = open_ended[:2]
        raise entries[first].error(
            f"roles '{first}' and '{second}' both lack `until`, but only one role can run the "
            "rest of the model. Give the other its last layer: `layerline inspect` lists them."
        )
    return roles


def _read_role(name: str, entry: Entry) -> Role:
    if not name:
        raise entry.error("this role has no name. Give it one.")
    if name in _ROLE_KEYS and not isinstance(entry.value, dict):
        raise entry.error(f"`{name}` belongs to a role. Indent it below the role's name.")
    fields = entry.fields(_ROLE_KEYS)
    placements = [key for key in PLACEMENT_KEYS if key in fields]
    if not placements:
        raise entry.error(
            f"role '{name}' has no nodes. Indent `nodes`, `shards` or `tiles` below it, "
            "with addresses or a count: `nodes: [pi1.local]`, `nodes: 1`."
        )
    if len(placements) > 1:
        raise fields[placements[1]].error(
            f"role '{name}' has both `{placements[0]}` and `{placements[1]}`. Keep one: "
            "nodes each compute the whole role, and shards or tiles each compute a share of it."
        )
    if "nodes" in fields:
        parts: tuple[Replicas, ...] = (_read_replicas(fields["nodes"], name, set()),)
    else:
        parts = _read_shards(fields[placements[0]], name)
    return Role(name, parts, tiled="tiles" in fields, **read_keys(Role, fields))


def _read_shards(entry: Entry, role: str) -> tuple[Replicas, ...]:
    if count := read_count(entry):
        return (Replicas(count=1),) * count
    seen: set[Address] = set()
    return tuple(_read_shard(shard, role, seen) for shard in entry.items())


def _read_shard(entry: Entry, role: str, seen: set[Address]) -> Replicas:
    if not isinstance(entry.value, dict) or mistyped_address(entry):
        return _read_replicas(entry, role, seen)
    fields = entry.fields(("nodes", "share"))
    if "nodes" not in fields:
        kind = entry.place.keys[-1].removesuffix("s")
        raise entry.error(
            f"a {kind} of role '{role}' has no nodes. Write it as {{nodes: [pi1.local], share: 2}}."
        )
    share = fields["share"].number() if "share" in fields else 1.0
    if share <= 0:
        raise fields["share"].must_be("above 0")
    return replace(_read_replicas(fields["nodes"], role, seen), share=share)


def _read_replicas(entry: Entry, role: str, seen: set[Address]) -> Replicas:
    if count := read_count(entry):
        return Replicas(count=count)
    return Replicas(read_distinct(entry.items(), role, seen))
