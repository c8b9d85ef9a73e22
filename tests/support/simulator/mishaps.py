"""What goes wrong from outside. All of it passes, but for the loss of one node at most."""

import math

from layerline.proto.faults import Fault

# Too short to be noticed, noticed by callers only, and noticed at both ends.
OUTAGES_S = (0.1, 2.0, 5.0, 10.0, 40.0)


def kill(world):
    _a_node(world).stop(Fault.CLOSED, _outage(world))


def kill_two_together(world):
    for _ in range(min(sum(node.alive for node in world.nodes.values()), 2)):
        kill(world)


def stop_politely(world):
    _a_node(world).stop(Fault.LEFT, _outage(world))


def cut_power(world):
    _a_node(world).stop(None, _outage(world))


def lose_for_good(world):
    if world.lost_for_good is None:
        node = _a_node(world)
        world.lost_for_good = node.name
        node.stop(world.chance.choice((Fault.CLOSED, None)), math.inf)


def freeze(world):
    node, seconds = _a_node(world), _outage(world)
    node.frozen_until = max(node.frozen_until, world.clock.now + seconds)
    for end in node.ends:
        end.peer.hears_nothing_for(seconds)


def cut_between_nodes(world):
    if ends := [end for end in _a_node(world).ends if end.peer.process.name in world.nodes]:
        end = world.chance.choice(ends)
        _cut_one_way(world, end.process, end.peer.process)


def cut_towards_initializer(world):
    _cut_one_way(world, _a_node(world), world.chance.choice(world.initializers))


def cut_from_initializer(world):
    _cut_one_way(world, world.chance.choice(world.initializers), _a_node(world))


def reset_link(world):
    if ends := _a_node(world).ends:
        end = world.chance.choice(ends)
        end.process.after(0, end.fail, Fault.CLOSED)


def kill_second_initializer(world):
    for initializer in world.initializers[1:]:
        if initializer.jobs:
            world.referee.saw("an initializer dies in mid-run")
        initializer.die(world.chance.choice((Fault.CLOSED, None)))


def change_deployment(world):
    initializer = world.chance.choice(world.initializers)
    initializer.after(0, initializer.change)


def lose_state_unnoticed(world):
    for session in _a_node(world).sessions.values():
        session.forwarder._states.clear()


NODE_MISHAPS = (kill, kill, kill_two_together, stop_politely, cut_power, lose_for_good, freeze)
LINK_MISHAPS = (cut_between_nodes, cut_between_nodes, cut_towards_initializer, cut_from_initializer)
MISHAPS = (*NODE_MISHAPS, *LINK_MISHAPS, reset_link, kill_second_initializer, change_deployment)


def draw_mishaps(scenario, kinds, chance):
    """By the number of the event that each follows, so that it strikes while there is traffic."""
    events = sum(
        work.passes * (len(work.layout.edges) + len(work.layout.placement) + 2)
        + 8 * len(scenario.machines)
        for work in scenario.workloads
    )
    count = chance.choice((0, 1, 1, 2, 3, 5))
    return {chance.randrange(events): chance.choice(kinds) for _ in range(count)}


def _a_node(world):
    return world.chance.choice([node for node in world.nodes.values() if node.alive])


def _outage(world):
    return world.chance.choice(OUTAGES_S)


def _cut_one_way(world, sender, receiver):
    """Heartbeats need both ways, so both ends hear nothing."""
    seconds, path = _outage(world), (sender.name, receiver.name)
    cut_until = world.network.cut_until
    cut_until[path] = max(cut_until[path], world.clock.now + seconds)
    for end in sender.ends:
        if end.peer.process is receiver:
            end.hears_nothing_for(seconds)
            end.peer.hears_nothing_for(seconds)
