"""The dispatcher with two deployments' routers."""

from layerline.core.values import Attempt
from layerline.initializer.schedule.dispatcher import Dispatcher, GiveUp, Send
from layerline.initializer.schedule.router import Router


def router_of(*replicas):
    router = Router((replicas,), ())
    for address in replicas:
        router.node_up(address)
    return router


def sends(dispatcher):
    return [(*a.attempt, *a.route) for a in dispatcher.decide(0) if isinstance(a, Send)]


def test_frames_in_flight_stay_with_the_old_router_and_replays_take_the_new():
    old, new = router_of("a", "b"), router_of("a")
    dispatcher = Dispatcher(old, window=2)
    for frame in range(4):
        dispatcher.admit(frame)
    assert sends(dispatcher) == [(0, 0, "a"), (1, 0, "b")]
    dispatcher.switch(new, window=3)
    assert sends(dispatcher) == [(2, 0, "a")]
    dispatcher.node_down("a", crashed=False, router=old)
    assert sends(dispatcher) == [(0, 1, "a")]
    assert (dispatcher.oldest, dispatcher.in_flight_by(old)) == (0, 1)
    assert not dispatcher.finished(Attempt(0, 0))
    assert dispatcher.finished(Attempt(1, 0))
    assert (dispatcher.in_flight_by(old), dispatcher.in_flight_by(new)) == (0, 2)


def test_a_crash_that_both_deployments_see_counts_once():
    old, new = router_of("a"), router_of("a")
    dispatcher, given_up = Dispatcher(old, window=1), []
    dispatcher.admit(0)
    for crash in range(3):
        assert not given_up
        dispatcher.decide(now=crash * 10)
        dispatcher.switch(new, window=1)
        for router in (old, new):
            dispatcher.node_down("a", crashed=True, router=router)
        given_up = [action for action in dispatcher.decide(0) if isinstance(action, GiveUp)]
        dispatcher.node_up("a")
    assert given_up == [GiveUp(0, "a")]
