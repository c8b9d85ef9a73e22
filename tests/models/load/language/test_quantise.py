import gguf
import numpy as np
import pytest

from layerline.models.load.language.checkpoint import Weight
from layerline.models.load.language.quantise import as_blocks

MATRIX = np.random.default_rng(0).normal(size=(3000, 128)).astype(np.float32)
MATRIX[5] = 0


def stored(kind, folder):
    kind = gguf.GGMLQuantizationType[kind]
    data = gguf.quantize(MATRIX, kind)
    (folder / "weight").write_bytes(b"skipped" + data.tobytes())
    return Weight(folder / "weight", 7, MATRIX.shape, kind), gguf.dequantize(data, kind)


def restored(codes, scales, bits):
    if bits == 4:
        codes = np.stack([codes & 15, codes >> 4], -1).reshape(*scales.shape, -1)
    return ((codes - np.float32(2 ** (bits - 1))) * scales[..., None]).reshape(MATRIX.shape)


@pytest.mark.parametrize(("kind", "bits"), [("Q4_0", 4), ("Q8_0", 8)])
def test_gguf_blocks_are_repacked_with_no_loss(kind, bits, tmp_path):
    weight, values = stored(kind, tmp_path)
    assert np.array_equal(restored(*as_blocks(weight, bits), bits), values)


@pytest.mark.parametrize(("kind", "bits"), [("Q4_0", 4), ("Q8_0", 8)])
def test_rounding_is_as_good_as_ggufs(kind, bits, tmp_path):
    theirs = stored(kind, tmp_path)[1]
    ours = restored(*as_blocks(stored("F32", tmp_path)[0], bits), bits)
    assert np.linalg.norm(ours - MATRIX) < 1.02 * np.linalg.norm(theirs - MATRIX)
