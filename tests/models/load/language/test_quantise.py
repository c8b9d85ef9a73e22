import gguf
import numpy as np
import pytest

from layerline.models.language import Form
from layerline.models.load.language.checkpoint import Weight
from layerline.models.load.language.quantise import in_form

MATRIX = np.random.default_rng(0).normal(size=(2000, 192)).astype(np.float32)
MATRIX[5], MATRIX[6], MATRIX[7] = 0, 0.5, -np.abs(MATRIX[7])


def stored(kind, folder):
    kind = gguf.GGMLQuantizationType[kind]
    data = gguf.quantize(MATRIX, kind)
    (folder / "weight").write_bytes(b"skipped" + data.tobytes())
    return Weight(folder / "weight", 7, MATRIX.shape, kind), gguf.dequantize(data, kind)


def restored(weight, form):
    def unpacked(data):
        halves = np.stack([data & 15, data >> 4], -1).reshape(*data.shape[:-1], -1)
        return np.float32(halves if form.bits == 4 else data)

    codes, scales, *zeros = in_form(weight, form)
    zero = unpacked(zeros[0])[:, : scales.shape[1], None] if zeros else 2 ** (form.bits - 1)
    return ((unpacked(codes) - zero) * scales[..., None]).reshape(MATRIX.shape)


@pytest.mark.parametrize(("kind", "bits"), [("Q4_0", 4), ("Q8_0", 8)])
def test_gguf_blocks_are_repacked_with_no_loss(kind, bits, tmp_path):
    weight, values = stored(kind, tmp_path)
    assert np.array_equal(restored(weight, Form(bits, 32)), values)


@pytest.mark.parametrize(
    ("kind", "form", "most"), [("Q4_0", Form(4, 64, True), 1.03), ("Q8_0", Form(8, 64), 1.12)]
)
def test_groups_of_twice_ggufs_size_lose_little_more(kind, form, most, tmp_path):
    theirs = stored(kind, tmp_path)[1]
    ours = restored(stored("F32", tmp_path)[0], form)
    assert np.linalg.norm(ours - MATRIX) < most * np.linalg.norm(theirs - MATRIX)
    np.testing.assert_allclose(ours[5:7], MATRIX[5:7], rtol=1e-6)
