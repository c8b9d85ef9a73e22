"""Which node holds which parts, spares included, and so what each node is told to do."""

from collections.abc import Collection, Sequence

from ...core.values import INITIALIZER, Address, Deployment, Placement, Slice
from ...proto import wire_pb2 as wire


def with_spares(
    placement: Placement, spares: Sequence[Address], down: Collection[Address]
) -> Placement:
    """The placement, with a spare for each part whose replicas are all down, while spares last.

    A spare takes only parts that were on one node together, so it needs no more memory than that
    node did. It keeps them until it is needed elsewhere and they have another replica again.
    """
    replicas = [list(addresses) for addresses in placement]

    def is_orphan(addresses: list[Address], without: Address | None = None) -> bool:
        return all(address in down or address == without for address in addresses)

    for addresses in replicas:
        free = [
            spare
            for spare in (spares if is_orphan(addresses) else ())
            if spare not in down
            and not any(spare in others and is_orphan(others, spare) for others in replicas)
        ]
        if free:
            spare = min(free, key=lambda spare: any(spare in others for others in replicas))
            for others in replicas:
                if spare in others:
                    others.remove(spare)
                elif addresses[0] in others and is_orphan(others):
                    others.append(spare)
    return tuple(map(tuple, replicas))


def assign(
    deployment: Deployment, placement: Placement, spares: Sequence[Address], address: Address
) -> wire.Assignment:
    """A node's parts and next hops. A spare has no parts until the placement gives it some."""
    parts = [index for index, replicas in enumerate(placement) if address in replicas]
    targets = {edge.target for edge in deployment.edges if edge.source in parts} - {INITIALIZER}
    # Links to spares are kept up from the start, so nothing changes here when one steps in.
    next_hops = {hop for target in targets for hop in (*placement[target], *spares)}
    return wire.Assignment(
        deployment=deployment.id,
        parts=[_part(deployment, index) for index in parts],
        next_hops=sorted(next_hops - {address}),
    )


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
        queue_bytes=part.queue_bytes,
        handling_bytes=part.handling_bytes,
        largest_bytes=part.largest_bytes,
        restorer=files(part.restorer),
        quantiser=files(part.quantiser),
        batch_size=part.batch.size,
        batch_wait_ms=part.batch.wait_ms,
        has_fixed_work=part.has_fixed_work,
        context=deployment.context,
        loaded_bytes=part.loaded_bytes,
        state=[wire.State(**vars(state)) for state in part.state],
        sends=[
            wire.Send(tensor=edge.tensor, target=edge.target, packed_bits=edge.packed_bits)
            for edge in deployment.edges_from(index)
        ],
    )
