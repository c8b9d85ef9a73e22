"""Changing from one deployment to another while frames flow.

    side by side    prepare the new -> use it -> drain the old -> release it
    with a pause    send the new's files -> release the old -> load the new -> replay

The nodes decide which: one that has no room for both says that it is crowded, and waits.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias

from ..cluster.config import Config
from ..errors import ClusterError
from ..models.compile.compiler import Compiled
from .active import ActiveDeployment
from .frames import Frames

log = logging.getLogger(__name__)

Activate: TypeAlias = Callable[[Compiled, Config], ActiveDeployment]


async def change_over(frames: Frames, new: ActiveDeployment, activate: Activate) -> None:
    """However it ends, cancelled too, the frames are left with one deployment that is open."""
    old = frames.active
    try:
        await new.prepare()
        if crowded := new.group.crowded:
            log.info("Pausing: no room for both old and new slices on %s", ", ".join(crowded))
            await old.close()
            new.group.expects_room = True
            await new.prepare(patience=0)
    except BaseException as error:
        await _go_back(frames, new, activate, wait=isinstance(error, ClusterError))
        raise
    _switch(frames, new)
    try:
        await frames.drain(old)
    finally:
        await old.close()
    roles = dict.fromkeys(part.role for part in new.compiled.deployment.parts)
    nodes = ", ".join(node.address for node in new.group.working)
    log.info("Changed over to %s, on %s", " > ".join(roles), nodes)


def _switch(frames: Frames, successor: ActiveDeployment) -> None:
    successor.group.wait = frames.active.group.wait
    frames.switch(successor)


async def _go_back(
    frames: Frames, failed: ActiveDeployment, activate: Activate, *, wait: bool
) -> None:
    old, restored = frames.active, None
    if old.group.is_closed:
        with suppress(ClusterError):  # The whole pipeline is closed.
            restored = activate(old.compiled, old.config)
            restored.group.expects_room = True
            restored.group.call_all()
            _switch(frames, restored)
            log.warning("Going back to the earlier roles")
    await failed.close()
    if restored and wait:
        await restored.group.until_at_rest()
