import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from layerline.core import dtypes
from layerline.core.values import INITIALIZER
from layerline.engine.ort import OrtEngine
from layerline.models.compile.codec_graphs import BITS, Coded, quantiser, restorer
from support.graphs import Sketch, Whole, compiled, roles_ending_at, run_slices, save

LOSSY = ["fp16", "q8", "q4", "q2"]


def there_and_back(array, codec, axes=()):
    coded = [Coded("x", dtypes.onnx_type(array.dtype), codec, axes, array.ndim)]
    sent = OrtEngine(quantiser(coded).SerializeToString(), threads=1).run({"x": array})
    return sent["x (codes)"], OrtEngine(restorer(coded).SerializeToString(), threads=1).run(sent)[
        "x"
    ]


def cut_with(codec, sketch, tmp_path, end, *outputs, **settings):
    roles = roles_ending_at(end)
    roles["role0"]["compress"] = codec
    return compiled(save(sketch.model(*outputs), tmp_path / "m.onnx"), roles, **settings)


@settings(max_examples=40)
@given(
    st.sampled_from(list(BITS)),
    st.tuples(*[st.integers(1, 6)] * 4),
    st.sampled_from([1e-20, 1, 1e20]),
    st.sampled_from([0, 100]),
)
def test_a_value_is_off_by_at_most_half_a_step_of_its_own_channel(codec, shape, scale, offset):
    random = np.random.default_rng(0)
    spreads = 10.0 ** random.integers(-3, 1, (*shape[:2], 1, 1))
    x = ((random.standard_normal(shape) * spreads + offset) * scale).astype(np.float32)
    codes, back = there_and_back(x, codec, axes=(2, 3))
    step = np.ptp(x, axis=(2, 3), keepdims=True) / (2 ** BITS[codec] - 1)
    assert (codes.shape == shape or x.size == 1) and codes.max(initial=0) < 2 ** BITS[codec]
    assert (np.abs(back - x) <= 0.501 * step + 3e-7 * np.abs(x)).all()


@pytest.mark.parametrize("codec", BITS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("axes", [(2, 3), (1, 2), (1, 3), (1, 2, 3), ()])
def test_runs_keep_to_their_channels_step_in_any_layout(codec, dtype, axes):
    random, shape = np.random.default_rng(0), (2, 20, 24, 30)
    channels = [1 if axis in axes or not axes else size for axis, size in enumerate(shape)]
    spreads, offsets = 10.0 ** random.integers(-3, 3, (2, *channels))
    x = (random.standard_normal(shape) * spreads + offsets).astype(dtype)
    step = np.ptp(x, axis=axes or None, keepdims=True) / (2 ** BITS[codec] - 1)
    error = np.abs(there_and_back(x, codec, axes)[1] - x)
    assert error.any() and (error <= 0.501 * step + 3e-7 * np.abs(x)).all()


@pytest.mark.parametrize("codec", BITS)
def test_no_code_leaves_its_bits_wherever_the_steps_fall(codec):
    steps = 2 ** BITS[codec] - 1
    lows = np.linspace(-140, 140, 400_001, dtype=np.float32)[:, None]
    x = lows + np.array([0, steps], np.float32)
    codes, back = there_and_back(x, codec, axes=(1,))
    assert (codes.min(), codes.max()) == (0, steps) and np.abs(back - x).max() < 0.501


@pytest.mark.parametrize("codec", ["q4", "q2"])
def test_a_loud_spot_does_not_drown_the_rest_of_its_channel(codec):
    x = np.random.default_rng(0).random((1, 2, 56, 56), np.float32)
    x[:, :, 0, 0] = 1000
    error = np.abs(there_and_back(x, codec, axes=(2, 3))[1] - x)
    assert error[:, :, 2:].max() < 0.2 and error[:, :, :2].max() > 0.9


@pytest.mark.parametrize("codec", ["q4", "q2"])
def test_zero_stays_zero_and_no_sign_changes(codec):
    x = np.random.default_rng(0).standard_normal((1, 4, 20, 20), np.float32)
    x[..., ::3] = 0
    back = there_and_back(x, codec, axes=(2, 3))[1]
    assert not back[..., ::3].any() and (back * x >= 0).all()


@pytest.mark.parametrize("codec", BITS)
@pytest.mark.parametrize("high", [32752, 65504])
def test_rounding_makes_no_infinity_of_a_large_half(codec, high):
    x = np.stack([np.linspace(-high, high, 99), np.full(99, high)], axis=1).astype(np.float16)
    assert np.isfinite(there_and_back(x, codec, axes=(1,))[1]).all()


@pytest.mark.parametrize("codec", LOSSY)
@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf, -3e38])
@pytest.mark.parametrize("place", [0, 77, -1])
def test_what_a_codec_cannot_carry_arrives_as_it_was(codec, odd, place):
    x = np.random.default_rng(0).standard_normal((1, 4, 5, 7), np.float32)
    x.flat[place] = odd
    back = there_and_back(x, codec, axes=(2, 3))[1]
    np.testing.assert_allclose(back, x, rtol=0, strict=True)


@pytest.mark.parametrize("codec", LOSSY)
def test_a_scalar_is_exact(codec):
    x = np.array(0.1, np.float32)
    np.testing.assert_array_equal(there_and_back(x, codec)[1], x, strict=True)


def test_fp16_makes_no_infinity_of_a_large_number():
    x = np.array([1, 70000], np.float32)
    np.testing.assert_array_equal(there_and_back(x, "fp16")[1], x)


@pytest.mark.parametrize("codec", LOSSY)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    "values", [np.zeros((2, 0, 3)), np.zeros((2, 3, 3)), np.full((1, 2, 3), 7)]
)
def test_empty_and_constant_tensors_are_exact(codec, dtype, values):
    x = values.astype(dtype)
    np.testing.assert_array_equal(there_and_back(x, codec, axes=(1,))[1], x, strict=True)


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_loud_channel_does_not_drown_a_quiet_one_in_either_layout(tmp_path, channels_last):
    sketch = Sketch()
    kernel = np.diag([1000, 0.001]).reshape(2, 2, 1, 1).astype(np.float32)
    x = sketch.add("Conv", sketch.input("x", [1, 2, 8, 8]), kernel)
    x = sketch.add("Transpose", x, perm=[0, 2, 3, 1] if channels_last else [0, 1, 2, 3])
    y = sketch.add("Neg", x)
    frame = {"x": sketch.normal(1, 2, 8, 8)}
    got = run_slices(cut_with("q8", sketch, tmp_path, x, y), frame)[y]
    quiet = got[0, :, :, 1] if channels_last else got[0, 1]
    assert 0 < np.abs(quiet / -0.001 - frame["x"][0, 1]).max() < 0.02


def test_integers_masks_and_results_stay_exact(tmp_path):
    sketch = Sketch()
    ids = sketch.input("ids", [1, 64], np.int64)
    whole_numbers = sketch.add("Mul", ids, np.array(1_000_003))
    mask = sketch.add("Sqrt", sketch.add("Cast", ids, to=onnx.TensorProto.FLOAT))
    embedded = sketch.add("Gather", sketch.normal(64, 8), ids)
    crossing = [whole_numbers, mask, embedded]
    outputs = [*(sketch.add("Neg", name) for name in crossing), embedded]
    cut = cut_with("q2", sketch, tmp_path, crossing, *outputs)
    frame = {"ids": np.arange(64)[None]}
    got, expected = run_slices(cut, frame), Whole(tmp_path / "m.onnx")(frame)
    assert [np.array_equal(got[name], expected[name]) for name in outputs] == [1, 1, 0, 1]
    assert all(edge.packed_bits for edge in cut.deployment.edges if edge.source == 0)
    assert not any(e.packed_bits for e in cut.deployment.edges if e.source == INITIALIZER)


def test_a_change_of_codec_leaves_the_slices_as_they_are(small_model):
    def slices(codec):
        roles = roles_ending_at("conv")
        roles["role0"]["compress"] = codec
        return [part.slice for part in compiled(small_model, roles).deployment.parts]

    assert slices("q4") == slices("none")
