"""Between a layout and the roles of a config."""

from collections.abc import Sequence

from ..cluster.config import Replicas, Role
from ..core.values import Batch
from .costs.facts import Chain, Layout, Split, Stage


def roles_of(layout: Layout, chain: Chain) -> tuple[Role, ...]:
    return tuple(
        Role(
            name=f"stage{number}" if len(layout) > 1 else "whole",
            parts=tuple(
                Replicas(nodes, share=share)
                for nodes, share in zip(stage.parts, stage.shares, strict=True)
            ),
            until=chain.layers[stage.stop - 1].until if stage.stop < len(chain) else (),
            tiled=stage.split == "tiles",
            compress=stage.codec,
            batch=Batch(stage.batch),
        )
        for number, stage in enumerate(layout, 1)
    )


def layout_of(roles: Sequence[Role], cuts: Sequence[int]) -> Layout:
    """`roles` are in running order, and `cuts` are those before, between and after them."""

    def split(role: Role) -> Split:
        return "nodes" if len(role.parts) == 1 else "tiles" if role.tiled else "shards"

    return tuple(
        Stage(
            start,
            stop,
            tuple(part.addresses for part in role.parts),
            split(role),
            tuple(part.share for part in role.parts),
            role.compress,
            role.batch.size,
        )
        for role, start, stop in zip(roles, cuts, cuts[1:], strict=False)
    )
