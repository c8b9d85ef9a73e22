"""Writing a cluster.yaml for the user to read and edit: a first one, or a planned one."""

import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import yaml

from ..core.text import printable
from ..core.values import Address
from .config import Config, Replicas, Role
from .paths import locate_model, locate_weights
from .sizes import size_text

_BUILT_IN_MODELS = ("resnet18", "resnet50", "vgg16", "alexnet")

_THREE_ROLES = """\
# Each role is one step of the pipeline. `layerline run sample` starts them all on this machine.
roles:
  conv:
    until: flatten  # the role ends with this layer
    nodes: [127.0.0.1:7101, 127.0.0.1:7102]  # replicas: each gets some of the frames
  fc1:
    until: fc1
    shards:  # each gets every frame, and holds some of the layer's weights
      - 127.0.0.1:7103
      - 127.0.0.1:7104
  fc2:  # without `until`, a role runs to the end of the model
    nodes: [127.0.0.1:7105]
"""

_ONE_ROLE = """\
# Every node holds the whole model. If it fits them, this gives the most frames a second.
roles:
  whole:
    nodes:{nodes}

# If it does not, `layerline plan --output planned.yaml` measures the nodes and cuts the model.
# To cut it yourself, choose a layer from `layerline inspect {model}`
# and divide the nodes among roles:
#
# roles:
#   front:
#     until: LAYER
#     nodes: [pi1.local, pi2.local]
#   back:
#     nodes: [pi3.local]
"""


def starter_config(model: str, addresses: Sequence[Address], key: str | None) -> str:
    """The file's text. Paths in `model` and `key` must be relative to where it will be saved."""
    settings = f"model: {scalar(model)}\n"
    if key:
        settings += f"key: {scalar(key)}  # every node needs a copy; keep it secret\n"
    elif not all(address.is_loopback for address in addresses):
        settings += (
            "# Nodes on other machines need a key: run `layerline keygen cluster.key`,\n"
            "# and copy that file to each of them.\n"
            "key: cluster.key\n"
        )
    if model in _BUILT_IN_MODELS and not addresses:
        return f"{settings}\n{_THREE_ROLES}"
    listed = "".join(f"\n      - {scalar(address)}" for address in dict.fromkeys(addresses))
    roles = _ONE_ROLE.format(
        nodes=listed or " 2  # `layerline run` starts this many here; or list addresses",
        model=shlex.quote(model) if model.isprintable() else "MODEL",
    )
    return f"{settings}\n{roles}"


def scalar(text: str) -> str:
    """The text as YAML, with quotes only where it could be read as something else."""
    if re.fullmatch(r"[\w./][\w./:-]*\w", text) and text.lower() != "null":
        return text
    # Escapes keep odd spaces from being tidied away when the file is read.
    return yaml.safe_dump(
        str(text), default_style='"', allow_unicode=text.isprintable(), width=sys.maxsize
    ).rstrip("\n")


def planned_config(
    config: Config,
    folder: Path,
    heading: Sequence[str],
    notes: Mapping[str, str],
    forecast: Mapping[str, float],
) -> str:
    """The text of a file in this folder. `notes` are comments, by role and by spare."""
    lines = [*map(_comment, heading), *_settings(config, folder), "", "roles:"]
    for role in config.roles:
        lines += [f"  {scalar(role.name)}:  {_comment(notes[role.name])}", *_role(role)]
    if config.spares:
        lines += ["", "nodes:  # Spares: they step in when a part has no other node left."]
        lines += [f"  - {scalar(node)}  {_comment(notes[node])}" for node in config.spares]
    if config.hosts:
        lines += ["", "hosts:"]
        for name, host in config.hosts.items():
            memory = host.memory and size_text(host.memory)
            lines.append(f"  {scalar(name)}: {_flow(asdict(host) | {'memory': memory})}")
    figures = {name: float(f"{figure:.3g}") for name, figure in forecast.items()}
    return "\n".join([*lines, "", f"forecast: {_flow(figures)}  # Running ignores it.", ""])


def _settings(config: Config, folder: Path) -> Iterator[str]:
    def moved(path: str | Path) -> str:
        """So that it leads to the same file from the new folder."""
        if Path(path).is_absolute():
            return str(path)
        try:
            return Path(os.path.relpath(Path(path).absolute(), folder.resolve())).as_posix()
        except ValueError:  # On another drive.
            return str(Path(path).absolute())

    def name_or_path(written: str, is_name: bool) -> str:
        path = moved(written)
        return written if is_name else path if "/" in path or "." in path else f"./{path}"

    nowhere, weights = Path(os.devnull), config.weights
    settings = {
        "model": name_or_path(
            config.model, _is_name(config.model, locate_model(config.model, nowhere))
        ),
        "weights": weights
        and name_or_path(weights, _is_name(weights, locate_weights(weights, nowhere))),
        "input": {key: value for key, value in asdict(config.input).items() if value is not None},
        "scores": config.scores != "raw" and config.scores,
        "labels": config.labels and moved(config.labels),
        "outputs": config.outputs,
        "key": config.key and moved(config.key),
        "insecure": config.insecure,
    }
    return (f"{key}: {_flow(value)}" for key, value in settings.items() if value)


def _is_name(written: str, located: str) -> bool:
    return written == located and not Path(written).is_absolute()


def _role(role: Role) -> Iterator[str]:
    if role.until:
        yield f"    until: {_flow(role.until if len(role.until) > 1 else role.until[0])}"
    if len(role.parts) == 1:
        yield "    nodes:"
        yield from (f"      - {scalar(node)}" for node in role.addresses)
    else:
        yield "    tiles:" if role.tiled else "    shards:"
        are_equal = len({part.share for part in role.parts}) == 1
        yield from (f"      - {_part(part, are_equal)}" for part in role.parts)
    if role.compress != "none":
        yield f"    compress: {role.compress}"
    if role.batch.size > 1:
        yield f"    batch: {role.batch.size}"


def _part(part: Replicas, are_equal: bool) -> str:
    if are_equal:
        return _flow(part.addresses if len(part.addresses) > 1 else part.addresses[0])
    return _flow({"nodes": part.addresses, "share": part.share})


def _flow(value: object) -> str:
    if isinstance(value, Mapping):
        pairs = (f"{key}: {_flow(item)}" for key, item in value.items() if item is not None)
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, tuple):
        return f"[{', '.join(map(_flow, value))}]"
    return scalar(value) if isinstance(value, str) else str(value).lower()


def _comment(text: str) -> str:
    return f"# {printable(text)}"
