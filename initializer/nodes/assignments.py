"""Where each part goes, and what each node is told about it."""

from collections import Counter

from ...cluster.config import Config
from ...core.values import INITIALIZER, Address, Deployment, Placement, Slice
from ...errors import ConfigError
from ...models.compile.compiler import Compiled
from ...proto import wire_pb2 as wire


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
    """For every node. A spare has no parts until the placement gives it some."""
    deployment, store = compiled.deployment, compiled.model.store
    on_host = Counter(at.machine for at in {at for replicas in placement for at in replicas})
    assigned = {}
    for address in config.addresses:
        parts = [index for index, replicas in enumerate(placement) if address in replicas]
        targets = {edge.target for edge in deployment.edges if edge.source in parts} - {INITIALIZER}
        # Links to spares are kept up from the start, so nothing changes here when one steps in.
        next_hops = {hop for target in targets for hop in (*placement[target], *config.spares)}
        files = [file for index in parts for file in deployment.parts[index].files]
        settings = config.settings_for(address)
        assigned[address] = wire.Assignment(
            deployment=deployment.id,
            parts=[_part(deployment, index) for index in parts],
            next_hops=sorted(next_hops - {address}),
            threads=settings.threads,
            memory=settings.memory,
            device=settings.device,
            nodes_on_host=on_host[address.machine],
            file_sizes={file: store.path(file).stat().st_size for file in files},
        )
    return assigned


def _part(deployment: Deployment, index: int) -> wire.Part:
    def files(piece: Slice | None) -> wire.Slice | None:
        return wire.Slice(graph=piece.graph, weights=piece.weights) if piece else None

    part = deployment.parts[index]
    return wire.Part(
        index=index,
        name=part.name,
        slice=files(part.slice),
        normaliser=files(part.normaliser),
        working_bytes=part.working_bytes,
        restorer=files(part.restorer),
        quantiser=files(part.quantiser),
        batch_size=part.batch.size,
        batch_wait_ms=part.batch.wait_ms,
        sends=[
            wire.Send(tensor=edge.tensor, target=edge.target, packed_bits=edge.packed_bits)
            for edge in deployment.edges_from(index)
        ],
    )
