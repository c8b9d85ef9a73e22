"""What cannot be run rightly is refused by name, before anything is written."""

import json
import logging
import shutil

import numpy as np
import pytest

from layerline import ConfigError, LayerlineError
from layerline.cluster.load import load_config
from layerline.initializer.compile import compile_config
from support.language import Tiny, stages

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LAYERLINE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def refused(cache):
    def check(path, message):
        with pytest.raises(LayerlineError, match=message):
            compile_config(load_config(stages(path, 1)))
        assert not [file for file in cache.rglob("*") if file.is_file()]

    return check


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gemma3"}, "architecture 'gemma3'.*Llama, Mistral, Qwen2, Qwen3"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, "rope scaling 'yarn'"),
        ({"rope_parameters": {"rope_type": "dynamic"}}, "rope scaling 'dynamic'"),
        ({"rope_scaling": {"rope_type": "llama3"}}, "no valid `low_freq_factor`"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"hidden_act": "gelu"}, "activation 'gelu'"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantised by 'awq'"),
        ({"num_key_value_heads": 3}, "4 heads of 16 values on 3 key heads"),
        ({"hidden_size": "wide"}, "no valid `hidden_size`"),
        ({"num_hidden_layers": 5}, "lacks the weight 'layers.4"),
        ({"num_hidden_layers": 3}, "has the weight 'layers.3"),
        ({"intermediate_size": 128}, r"shape \[96, 64\].*\[128, 64\]"),
    ],
    ids=str,
)
def test_settings(changes, message, tmp_path, refused):
    tiny = Tiny.of()
    tiny.settings |= changes
    refused(tiny.write(tmp_path / "tiny"), message)


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("model-1.safetensors", None, "lacks model-1.safetensors"),
        ("model-1.safetensors", lambda data: data[:-100], "model-1.safetensors .*cut off"),
        ("model-1.safetensors", lambda _: LFS_POINTER, "git lfs pull"),
        ("model-1.safetensors", lambda _: b"<!DOCTYPE html><p>", "a web page"),
        ("model-1.safetensors", lambda _: b"", "it is empty"),
        ("model.safetensors.index.json", None, "lacks model.safetensors"),
        ("model.safetensors.index.json", lambda _: b"{}", "no valid `weight_map`"),
        ("tokenizer.json", None, "lacks tokenizer.json"),
        ("tokenizer.json", lambda data: data[:300], "not a tokenizer"),
        ("config.json", lambda data: data[:30], "config.json is not a JSON object"),
    ],
)
def test_damaged_folders(file, damage, message, tmp_path, refused):
    path = Tiny.of().write(tmp_path / "tiny", shards=2) / file
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    refused(path.parent, message)


def test_a_tokenizer_of_another_model(tmp_path, refused):
    refused(Tiny.of(vocab_size=40).write(tmp_path / "tiny"), "but weights for 40")


def test_weights_that_are_not_numbers(tmp_path, refused):
    tiny = Tiny.of()
    tiny.weights["model.embed_tokens.weight"][3, 3] = np.nan
    refused(tiny.write(tmp_path / "tiny"), "not numbers")


@pytest.mark.parametrize("kept", [6, 100, 1500, 4000, 50_000, -40])
def test_a_gguf_file_that_is_cut_off(kept, tmp_path, refused):
    Tiny.of().write_gguf(path := tmp_path / "tiny.gguf", "Q8_0")
    path.write_bytes(path.read_bytes()[:kept])
    refused(path, "cut off")


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"general.architecture": "phi3"}, "architecture 'phi3'"),
        ({"llama.expert_count": 8}, "mixture of experts"),
        ({"llama.pooling_type": 3}, "embedding model"),
        ({"llama.rope.scaling.type": "yarn"}, "rope scaling 'yarn'"),
        ({"llama.rope.dimension_count": 8}, "only 8 values"),
        ({"tokenizer.ggml.pre": "falcon"}, "pre-tokenizer 'falcon'"),
        ({"tokenizer.ggml.model": "bert"}, "tokenizer of the kind 'bert'"),
        ({"tokenizer.ggml.merges": ["no such"]}, "damaged tokenizer"),
        ({"split.count": 2}, "llama-gguf-split --merge"),
    ],
    ids=str,
)
def test_gguf_settings(more, message, tmp_path, refused):
    Tiny.of().write_gguf(tmp_path / "tiny.gguf", **more)
    refused(tmp_path / "tiny.gguf", message)


def test_too_little_disk(tmp_path, refused, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=3_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    refused(Tiny.of().write(tmp_path / "tiny"), "which has 3 MB free.*LAYERLINE_CACHE")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"precision": "half"}, "no `half`"),
        ({"context": 5000}, "5,000.*4,096 tokens at most"),
        ({"input": {"size": 8}}, "cannot use `input`"),
        ({"hosts": {"default": {"engine": "openvino"}}}, "runs on ONNX Runtime"),
        ({"roles": {"a": {"shards": 2}}}, "cannot have `shards`"),
        ({"roles": {"a": {"tiles": 2}}}, "cannot have `tiles`"),
        ({"roles": {"a": {"nodes": 1, "compress": "q8"}}}, "cannot use q8"),
        ({"roles": {"a": {"nodes": 1, "until": "layers.4"}, "b": {"nodes": 1}}}, "to layers.3"),
    ],
    ids=str,
)
def test_configs(settings, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        compile_config(load_config(stages(Tiny.of().write(tmp_path / "tiny"), 1) | settings))


@pytest.mark.parametrize("settings", [{"precision": "int4"}, {"context": 512}], ids=str)
def test_settings_of_language_models_are_refused_for_others(settings, small_model):
    with pytest.raises(ConfigError, match="only for language models"):
        compile_config(load_config(stages(small_model, 1) | settings))


def test_a_sliding_window_limits_the_context(tmp_path):
    config = load_config(stages(Tiny.of("mistral").write(tmp_path / "tiny"), 1))
    assert compile_config(config).deployment.context == 128


def test_a_model_is_converted_once_and_again_when_a_file_changes(tmp_path, caplog):
    caplog.set_level(logging.INFO, "layerline")
    folder = Tiny.of().write(tmp_path / "tiny")
    config = load_config(stages(folder, 1))
    assert compile_config(config).deployment == compile_config(config).deployment
    assert caplog.text.count("Converting") == 1
    generation = {"do_sample": True, "top_k": 5, "eos_token_id": [7, 8]}
    (folder / "generation_config.json").write_text(json.dumps(generation))
    chat = compile_config(config).model.language.chat
    assert (chat.sampling.temperature, chat.sampling.top_k, chat.end_tokens) == (1, 5, (1, 7, 8))
