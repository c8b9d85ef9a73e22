"""Text embedders whose repository has an ONNX file, which need no PyTorch."""

import csv
import json

import numpy as np
import openai
import pytest

import layerline
from layerline.errors import ConfigError, FrameError, ModelError
from layerline.initializer.inputs import prepare
from layerline.sources.items import as_text_frame
from support.embedders import DENSE, hidden, vector, write_embedder
from support.gateway import Gateway, png
from support.graphs import compiled, run_slices

TEXT = "a cat sat"
LONG = "a dog " * 20
WHOLE = {"all": {"nodes": 1}}
PROMPT = {"prompts": {"query": "query: "}, "default_prompt_name": "query"}


def close(given, expected):
    np.testing.assert_allclose(given, expected, atol=1e-5, strict=False)


@pytest.fixture(scope="module")
def config(tmp_path_factory, nodes):
    folder = write_embedder(tmp_path_factory.mktemp("embedder") / "tiny-v1.5")
    roles = {"a": {"until": "embeddings", "nodes": nodes[0]}, "b": {"nodes": nodes[1]}}
    return {"model": str(folder), "roles": roles}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, vector(TEXT)),
        ({"steps": (), "pooling": {"pooling_mode_cls_token": True}}, hidden(TEXT)[0]),
        ({"steps": (), "pooling": {"pooling_mode": "lasttoken"}}, hidden(TEXT)[-1]),
        (
            {"steps": (), "pooling": {"pooling_mode": ["max", "mean"]}},
            [*hidden(TEXT).max(axis=0), *hidden(TEXT).mean(axis=0)],
        ),
        ({"steps": ("Dense",)}, np.tanh(DENSE @ hidden(TEXT).mean(axis=0))),
        ({"files": {"config_sentence_transformers.json": PROMPT}}, vector(f"query: {TEXT}")),
        ({"files": {"config_sentence_transformers.json": {"truncate_dim": 2}}}, vector(TEXT)[:2]),
        (
            {
                "files": {
                    "tokenizer_config.json": {"truncation_side": "left"},
                    "sentence_bert_config.json": {"max_seq_length": 4},
                }
            },
            vector("cat sat"),
        ),
        ({"files": {"modules.json": None}}, hidden(TEXT).mean(axis=0)),
    ],
)
def test_the_repositorys_steps_are_followed(tmp_path, caplog, settings, expected):
    cut = compiled(write_embedder(tmp_path, **settings), WHOLE)
    close(run_slices(cut, prepare(as_text_frame(TEXT), cut).tensors)["embedding"], [expected])
    assert ("are averaged" in caplog.text) == ("modules.json" in settings.get("files", ()))


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"steps": ("LSTM",)}, "the step 'sentence_transformers.models.LSTM'"),
        ({"pooling": {"pooling_mode_weightedmean_tokens": True}}, "the pooling 'weightedmean'"),
        ({"files": {"1_Pooling/config.json": None}}, "lacks 1_Pooling/config.json"),
        (
            {"steps": ("Dense",), "files": {"2_Dense/config.json": {"use_residual": True}}},
            "residual",
        ),
        ({"files": {"modules.json": {"a": 1}}}, "is not a JSON list"),
        ({"files": {"sentence_bert_config.json": {"max_seq_length": "x"}}}, "`max_seq_length`"),
    ],
)
def test_steps_that_cannot_be_followed_are_refused(tmp_path, settings, said):
    with pytest.raises(ModelError, match=said):
        compiled(write_embedder(tmp_path, **settings), WHOLE)


def test_from_python(config, caplog):
    with layerline.connect(config) as cluster:
        result = cluster.infer(text=TEXT)
        close(result.outputs["embedding"], [vector(TEXT)])
        assert (len(result.hops), result.is_truncated, caplog.text) == (2, False, "")
        long, wrong, accented = cluster.map(texts=[LONG, 7, "a café"])
        close(long.outputs["embedding"], [vector(LONG)])
        close(accented.outputs["embedding"], [vector("a café")])
        assert long.is_truncated
        assert "is cut to the 8 tokens" in caplog.text
        assert "not int" in wrong.error
        with pytest.raises(FrameError, match="lone surrogate"):
            cluster.infer(text="\ud800")
        with pytest.raises(ConfigError, match="write `text="):
            cluster.infer(TEXT)
        with pytest.raises(ConfigError, match="is an embedder"):
            cluster.generate(TEXT)


def test_each_line_of_a_file_gets_a_vector_in_the_results(config, processes):
    processes.config(config)
    texts = f"{TEXT}\r\n\r\na café\r\n{LONG}"
    (processes.folder / "texts.txt").write_bytes(texts.encode("utf-8-sig"))
    expected = [vector(text) for text in (TEXT, "a café", LONG)]
    lines = processes.run("initializer", "texts.txt", "--output=-").stdout.splitlines()
    records = [*map(json.loads, lines)]
    close([record["embedding"] for record in records], expected)
    assert [(r["source"], r.get("truncated")) for r in records] == [
        ("texts.txt#1", None),
        ("texts.txt#3", None),
        ("texts.txt#4", True),
    ]
    assert "top class" not in processes.run("verify", "texts.txt").stdout
    table = processes.folder / "out.csv"
    processes.run("initializer", "texts.txt", "--output=out.csv", "--frames=2")
    table.write_bytes(table.read_bytes()[:-9])  # As if it was killed within a vector.
    processes.run("initializer", "texts.txt", "--output=out.csv", "--resume")
    rows = csv.DictReader(table.read_text().splitlines())
    close([json.loads(row["embedding"]) for row in rows], expected)


def test_the_openai_package_gets_vectors(config, processes):
    processes.config(config)
    gateway = Gateway(processes)
    direct = openai.DefaultHttpxClient(trust_env=False)
    client = openai.OpenAI(base_url=f"http://{gateway.http}/v1", api_key="x", http_client=direct)
    [model] = client.models.list()
    assert (model.id, model.max_model_len) == ("tiny-v1.5", 8)
    texts = [LONG, *(" ".join(["cat"] * (n % 5) + ["dog"] * (n % 3)) for n in range(100))]
    for form in ({}, {"encoding_format": "float", "dimensions": 6}):
        answer = client.embeddings.create(model=model.id, input=texts, **form)
        close([each.embedding for each in answer.data], [*map(vector, texts)])
        assert answer.data[0].truncated
    assert client.embeddings.create(model=model.id, input=TEXT).usage.prompt_tokens == 5
    for wrong in ({"input": [[1, 2]]}, {"input": []}, {"dimensions": 3}, {"encoding_format": "x"}):
        with pytest.raises(openai.BadRequestError) as refused:
            client.embeddings.create(**{"model": model.id, "input": TEXT, **wrong})
        assert [refused.value.param] == [*wrong]
    with pytest.raises(openai.BadRequestError, match="not a language model"):
        client.chat.completions.create(model=model.id, messages=[{"role": "user", "content": "a"}])
    assert "/v1/embeddings" in gateway.post("/classify", png(0)).error(400)
    gateway.stop()
