"""Against a stand-in for Hugging Face."""

import pytest

from support.hub import WEIGHTS, serving
from support.language import Tiny, stages


@pytest.fixture
def hub(tiny_llama, processes, nodes):
    with serving(tiny_llama, processes.folder / "hub") as server:
        processes.config(stages("hf:some/tiny", nodes[0]))
        chat = ("chat", "Hi", "--max-tokens=3")
        server.chat = lambda **more: processes.run(*chat, **server.env, **more)
        yield server


@pytest.mark.slow
def test_a_download_resumes_in_a_later_run_and_then_needs_no_network(hub):
    shares = iter([1000, 2000, 0])
    hub.spoil = lambda data: data[: next(shares, None)]
    assert "cannot download some/tiny/model.safetensors" in hub.chat(status=1).stderr
    done = hub.chat()
    assert done.stdout.strip("\n") == Tiny.of().answer("Hi", tokens=3)
    assert " of 0 MB" in done.stderr
    starts = [start for *request, start in hub.requests if request == ["GET", WEIGHTS]]
    assert starts == [0, 1000, 3000, 3000]
    hub.requests.clear()
    assert (hub.chat().stdout, hub.requests) == (done.stdout, [])
    # As if another tool had filled the cache.
    next(hub.cache.rglob("tokenizer_config.json")).unlink()
    assert hub.chat().stdout == done.stdout


def test_a_damaged_download_is_not_kept(hub):
    hub.spoil = lambda data: data[::-1]
    assert "it arrived damaged" in hub.chat(status=1).stderr
    assert all(file.stat().st_size < 10_000 for file in hub.cache.rglob("*"))


@pytest.mark.slow
def test_a_gated_model(hub):
    hub.token = "secret"
    assert "some/tiny is gated" in hub.chat(status=2).stderr
    hub.chat(HF_TOKEN="secret")
