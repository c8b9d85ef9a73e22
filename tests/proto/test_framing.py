import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from layerline.proto import wire_pb2 as wire
from layerline.proto.framing import (
    PIECE_BYTES,
    Decoder,
    ProtocolError,
    bundled,
    encode,
    tensor_messages,
)

ONNX_TYPES = {name: code for name, code in onnx.TensorProto.DataType.items() if code}


def messages(array):
    return list(tensor_messages(wire.TensorHead(name="x"), encode(array)))


def round_trip(array):
    decoder = Decoder()
    *earlier, last = map(decoder.feed, messages(array))
    assert earlier == [None] * len(earlier)
    return last.array


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (7,), (3, 5), (1,) * 64])
@pytest.mark.parametrize("code", ONNX_TYPES.values(), ids=ONNX_TYPES)
def test_every_onnx_type_survives_in_onnx_own_layout(code, shape):
    numbers = np.random.default_rng(0).integers(0, 2, shape)
    if code == onnx.TensorProto.STRING:
        array = np.array(["", "naïve \0 猫"], object)[numbers.reshape(-1)].reshape(shape)
    else:
        array = np.asarray(numbers + (code == onnx.TensorProto.FLOAT8E8M0))
        array = array.astype(helper.tensor_dtype_to_np_dtype(code))
        assert bytes(encode(array).data) == numpy_helper.from_array(array).raw_data
    assert encode(array).dtype == code
    arrived = round_trip(array)
    assert arrived.shape == shape
    np.testing.assert_array_equal(arrived.ravel(), array.ravel(), strict=True)


@pytest.mark.parametrize("size", [PIECE_BYTES - 1, PIECE_BYTES, PIECE_BYTES + 1, 20_000_000])
def test_a_large_tensor_travels_in_pieces(size):
    array = np.random.default_rng(0).integers(0, 256, size, np.uint8)
    assert len(messages(array)) == -(-size // PIECE_BYTES)
    np.testing.assert_array_equal(round_trip(array), array)


@pytest.mark.parametrize(
    ("sizes", "count"),
    [
        ([1000, 0, 70_000, 3], 1),
        ([10, 786_000, 10, 10], 5),
        ([100_000] * 3, 3),
        ([10, 270_000, 9], 3),
    ],
)
def test_small_tensors_share_a_message_and_all_arrive_in_order(sizes, count):
    arrays = [np.random.default_rng(size).random(size, np.float32) for size in sizes]
    payloads = list(bundled(piece for array in arrays for piece in messages(array)))
    decoder = Decoder()
    arrived = [tensor for payload in payloads for tensor in decoder.read(payload)]
    assert (len(payloads), decoder.bytes_read) == (count, sum(map(len, payloads)))
    for tensor, array in zip(arrived, arrays, strict=True):
        np.testing.assert_array_equal(tensor.array, array, strict=True)


def test_a_bundle_with_a_damaged_message_is_refused():
    [payload] = bundled([*messages(np.ones(3)), b"\xff"])
    with pytest.raises(ProtocolError, match="cannot be read"):
        Decoder().read(payload)


def test_byte_order_and_strides_do_not_matter():
    array = np.arange(24, dtype=">f4").reshape(2, 3, 4).transpose(2, 0, 1)[::2]
    np.testing.assert_array_equal(round_trip(array), array)


def test_the_bytes_are_plain_protobuf_in_both_directions():
    [payload] = messages(np.array([1, 2], np.int16))
    message = wire.Message.FromString(payload)
    assert (message.data, message.head.name) == (b"\1\0\2\0", "x")
    head_first = wire.Message(head=message.head).SerializeToString() + b"\x0a\x04\1\0\2\0"
    for spelling in (message.SerializeToString(), head_first):
        assert Decoder().feed(spelling).array.tolist() == [1, 2]


@pytest.mark.parametrize(("again", "values"), [(b"\x0a\x01\x09", [9]), (b"\x0a\x00", None)])
def test_of_data_that_is_given_twice_the_last_counts_as_in_protobuf(again, values):
    [payload] = messages(np.array([1], np.uint8))
    item = Decoder().feed(payload + again)
    assert (item and item.array.tolist()) == values


def tensor(data=b"", **head):
    return wire.Message(data=data, head=wire.TensorHead(**head)).SerializeToString()


@pytest.mark.parametrize(
    "payloads",
    [
        [b"\xff\xff"],
        [b"\x0a"],
        [b"\x0a\x09abc"],
        [b"\x0a\x80\x80\x80\x80\x80"],
        [wire.Message(data=b"stray").SerializeToString()],
        [tensor(b"abcd", dtype=99, shape=[1], size=4)],
        [tensor(b"abcd", dtype=1, shape=[2], size=4)],
        [tensor(b"abcde", dtype=1, shape=[1], size=4)],
        [tensor(b"ab", dtype=1, shape=[1], size=4)] * 2,
        [tensor(dtype=2, shape=[2**62], size=2**62)],
        [tensor(dtype=2, shape=[2**63, 0])],
        [tensor(dtype=2, shape=[0] * 65)],
        [tensor(b"\5\0\0\0a", dtype=8, shape=[1], size=5)],
        [tensor(b"\1\0\0\0\xff", dtype=8, shape=[1], size=5)],
    ],
)
def test_nonsense_is_a_protocol_error(payloads):
    decoder = Decoder()
    with pytest.raises(ProtocolError):
        for payload in payloads:
            decoder.feed(payload)
