"""Where each part goes, and what each node is told about it."""

from collections import Counter

from ...cluster.config import Config
from ...core.values import Address, Deployment, Placement
from ...errors import ConfigError
from ...models.compile.compiler import Compiled
from ...models.stock import convolution_trial, int8_convolution_trial
from ...proto import wire_pb2 as wire
from ..schedule.placement import assign
from .settings import node_settings

_INT8_TRIAL_S = 0.1


def require_addresses(config: Config) -> None:
    for role in config.roles:
        if any(part.count for part in role.parts):
            raise ConfigError(
                f"{config.origin.at('roles', role.name)}role '{role.name}' has a count of nodes, "
                "not their addresses, so running nodes cannot be found. List the addresses, or "
                "let `layerline run` start the nodes."
            )


def place(deployment: Deployment, config: Config) -> Placement:
    require_addresses(config)
    roles = {role.name: role for role in config.roles}
    return tuple(roles[part.role].parts[part.shard].addresses for part in deployment.parts)


def assignments(
    compiled: Compiled, placement: Placement, config: Config
) -> dict[Address, wire.Assignment]:
    """For every node, with its host's settings and its files."""
    deployment, store = compiled.deployment, compiled.model.store
    on_host = Counter(at.machine for at in {at for replicas in placement for at in replicas})
    assigned = {}
    for address in config.addresses:
        assignment = assigned[address] = assign(deployment, placement, config.spares, address)
        files = [file for part in assignment.parts for file in deployment.parts[part.index].files]
        assignment.MergeFrom(node_settings(config, address, compiled.model.is_quantised))
        assignment.nodes_on_host = on_host[address.machine]
        assignment.file_sizes.update({file: store.path(file).stat().st_size for file in files})
        has_int8 = any(deployment.parts[part.index].is_quantised for part in assignment.parts)
        if config.precision == "int8" and has_int8 and not compiled.model.language:
            assignment.int8_trials.extend([convolution_trial(), int8_convolution_trial()])
            for trial in assignment.int8_trials:
                trial.seconds, trial.settings.nodes_on_host = (
                    _INT8_TRIAL_S,
                    assignment.nodes_on_host,
                )
    return assigned
