"""Which spare takes over which parts. No I/O, no threads and no clock."""

from collections.abc import Collection, Sequence

from ..core.values import Address, Placement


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
