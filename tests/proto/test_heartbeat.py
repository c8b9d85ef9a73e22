from layerline.proto.faults import Fault
from layerline.proto.heartbeat import SILENT_BEATS, STALLED_BEATS, Liveness


def test_a_peer_that_stops_answering_is_silent():
    liveness = Liveness()
    faults = [liveness.beat(sent=0, received=0) for _ in range(SILENT_BEATS + 1)]
    assert faults == [None] * SILENT_BEATS + [Fault.SILENT]


def test_data_that_arrives_shows_life_while_heartbeats_are_held_up():
    liveness = Liveness()
    assert {liveness.beat(sent=0, received=beat) for beat in range(1000)} == {None}


def beats(count, *, peer_received, peer_sent, sent):
    liveness = Liveness()
    for beat in range(count):
        liveness.answered(peer_received(beat), peer_sent)
        yield liveness.beat(sent, received=0)


def test_an_idle_link_and_a_slow_one_are_well():
    assert set(beats(1000, peer_received=lambda _: 0, peer_sent=0, sent=0)) == {None}
    assert set(beats(1000, peer_received=lambda n: n // 20, peer_sent=0, sent=10**9)) == {None}


def test_bytes_that_never_arrive_are_a_stall_in_either_direction():
    for peer_sent, sent in ((0, 1), (1, 0)):
        *_, last = beats(STALLED_BEATS, peer_received=lambda _: 0, peer_sent=peer_sent, sent=sent)
        assert last is Fault.STALLED
