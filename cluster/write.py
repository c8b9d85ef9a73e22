"""A first cluster.yaml, for the user to edit."""

import re
import shlex
import sys
from collections.abc import Sequence

import yaml

from ..values import Address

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
