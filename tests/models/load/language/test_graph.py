"""Each architecture and kind of file gives the logits of a plain decoder."""

import logging

import ml_dtypes
import numpy as np
import pytest

from layerline.models.language import HEAD_ROWS
from support.language import TOKENS, VARIANTS, InProcess, Tiny, stages

IDS = np.random.default_rng(1).integers(len(TOKENS), size=70).tolist()


def error(ours, exact):
    return np.linalg.norm(ours - exact) / np.linalg.norm(exact)


def stored_bytes(run):
    model = run.compiled.model
    return sum(model.store.path(file).stat().st_size for file in model.whole.files)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_folder_gives_the_reference_logits(variant, tmp_path):
    tiny = Tiny.of(variant)
    run = InProcess(stages(tiny.write(tmp_path), 1, 1))
    assert error(run.logits(IDS), tiny.logits(IDS)) < 1e-5


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_gguf_file_gives_the_reference_logits(variant, tmp_path):
    tiny = Tiny.of(variant).write_gguf(tmp_path / "tiny.gguf")
    run = InProcess(stages(tmp_path / "tiny.gguf", 1, 1))
    assert error(run.logits(IDS), tiny.logits(IDS)) < 1e-5


def test_a_head_of_several_matrices(tmp_path):
    tiny = Tiny.of("llama, tied", vocab_size=2 * HEAD_ROWS + 5)
    run = InProcess(stages(tiny.write(tmp_path), 1))
    assert error(run.logits(IDS), tiny.logits(IDS)) < 1e-5


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_shards_of_16_bit_weights_are_read_exactly(dtype, tmp_path):
    tiny = Tiny.of()
    tiny.weights = {name: w.astype(dtype).astype(np.float32) for name, w in tiny.weights.items()}
    run = InProcess(stages(tiny.write(tmp_path, shards=3, dtype=dtype), 1))
    assert error(run.logits(IDS), tiny.logits(IDS)) < 1e-5


def test_pieces_cuts_and_earlier_state_change_nothing(tmp_path):
    tiny = Tiny.of("llama, tied")
    config = stages(tiny.write(tmp_path), 1)
    config["roles"] = {
        "embedding": {"until": "embed_tokens", "nodes": 1},
        "first": {"until": "layers.0", "nodes": 1},
        "rest": {"until": "layers.3", "nodes": 1},
        "head": {"nodes": 1},
    }
    run = InProcess(config)
    for piece in (1, 3, 32):
        assert error(run.logits(IDS[::-1], IDS[:40], piece=piece), tiny.logits(IDS[:40])) < 1e-5


@pytest.mark.parametrize("variant", ["qwen2", "qwen3"])
def test_fewer_bits_are_smaller_and_less_exact(variant, tmp_path):
    tiny = Tiny.of(variant, hidden_size=256, intermediate_size=512)
    runs = [
        InProcess(stages(tiny.write(tmp_path), 1, 1, precision=precision))
        for precision in ("float32", "int8", "int4")
    ]
    _, int8, int4 = (error(run.logits(IDS), tiny.logits(IDS)) for run in runs)
    assert int8 < 0.05 < int4 < 0.4
    sizes = [stored_bytes(run) for run in runs]
    assert [size / sizes[0] for size in sizes[1:]] == pytest.approx([17 / 64, 10 / 64], rel=0.08)


def test_a_tokens_rounding_does_not_depend_on_the_tokens_run_with_it(tmp_path):
    run = InProcess(stages(Tiny.of().write(tmp_path), 1, precision="int8"))
    assert np.array_equal(run.logits(IDS[:8])[:4], run.logits(IDS[:4] + IDS[20:24])[:4])


@pytest.mark.parametrize(
    ("kind", "precision", "result", "most"),
    [
        ("Q4_0", None, "int4", 0.03),
        ("Q8_0", None, "int8", 0.03),
        ("Q8_0", "int4", "int8", 0.03),
        ("Q5_1", None, "int8", 0.04),
        ("Q5_1", "int4", "int4", 0.4),
        ("Q4_0", "float32", "float32", 1e-5),
    ],
)
def test_quantised_gguf_files(kind, precision, result, most, tmp_path, caplog):
    """The error that is left in a kept tensor is that of rounding the activations."""
    caplog.set_level(logging.INFO, "layerline")
    tiny = Tiny.of("llama, tied").write_gguf(tmp_path / "tiny.gguf", kind)
    run = InProcess(stages(tmp_path / "tiny.gguf", 1, precision=precision))
    assert run.compiled.model.language.precision == result
    assert error(run.logits(IDS), tiny.logits(IDS)) < most
    assert f"to {result}: " in caplog.text
    assert ("Its Q5_1 tensors become int8" in caplog.text) == ((kind, precision) == ("Q5_1", None))
