import numpy as np
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from layerline.proto import wire_pb2 as wire
from layerline.proto.framing import Decoder, ProtocolError, encode, packed, tensor_messages
from layerline.proto.heartbeat import PeerClock
from layerline.proto.packing import pack, unpack


def received(tensor):
    decoder = Decoder()
    return [decoder.feed(piece) for piece in tensor_messages(wire.TensorHead(), tensor)][-1]


@given(st.sampled_from([2, 4, 8]), st.binary(min_size=1, max_size=70))
def test_any_number_of_codes_comes_back_as_it_was(bits, data):
    codes = np.frombuffer(data, np.uint8) >> 8 - bits
    assert bytes(unpack(pack(codes.data, bits), bits, len(codes))) == codes.tobytes()


@pytest.mark.parametrize("bits", [2, 4])
def test_codes_that_cannot_be_compressed_still_take_only_their_bits(bits):
    codes = np.random.default_rng(0).integers(2**bits, size=(3, 999), dtype=np.uint8)
    tensor = packed(encode(codes), bits)
    assert len(tensor.data) < codes.size * bits / 8 + 20
    np.testing.assert_array_equal(received(tensor).unpacked(), codes, strict=True)


@pytest.mark.parametrize(("bits", "joined"), [(4, b"\x12\x30"), (2, b"\x6c")])
def test_the_first_code_takes_the_highest_bits(bits, joined):
    assert zstandard.decompress(pack(memoryview(bytes([1, 2, 3])), bits)) == joined


def test_packing_never_makes_a_tensor_larger():
    noise = encode(np.random.default_rng(0).integers(256, size=999, dtype=np.uint8))
    assert packed(noise, 8) is noise


def test_a_node_reckons_with_the_unpacked_size():
    assert received(packed(encode(np.zeros(9999, np.float32)), 8)).size == 39996


def test_packed_bytes_that_do_not_fit_their_shape_are_refused():
    tensor = packed(encode(np.zeros(9999, np.float32)), 8)
    with pytest.raises(ValueError, match="does not fit its shape"):
        received(tensor._replace(shape=(100,))).unpacked()
    with pytest.raises(ValueError, match="damaged"):
        received(tensor._replace(data=tensor.data[:-2])).unpacked()
    with pytest.raises(ProtocolError, match="over the limit"):
        received(tensor._replace(shape=(2**40,)))
    with pytest.raises(ProtocolError, match="unknown way"):
        received(tensor._replace(packed_bits=3))


def test_a_peers_clock_is_read_from_the_quickest_round_trip():
    clock = PeerClock()
    for asked, seen, answered in [(0, 0.4, 0.41), (1, 1.001, 1.002), (2, 2.001, 2.3)]:
        clock.asked(asked)
        clock.answered(seen + 500, answered)
    assert clock.ahead_s == pytest.approx(500)
