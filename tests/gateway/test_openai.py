"""OpenAI's API, called by the `openai` package."""

import json
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import psutil
import pytest

from layerline.core.values import MAX_SLOTS
from layerline.gateway.served import MIN_CAPACITY
from support import CHECKOUT
from support.checked import eventually
from support.gateway import Gateway, png, two_roles
from support.language import TOKENS, Tiny, conversation, holding_node, prompt_ids, stages, tokenizer
from support.monitored import Monitor
from support.processes import PATIENCE_S, Processes

# The package marks /v1/completions so.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

TINY = Tiny.of()
NAME = "Tiny-0.1B"
HI = conversation("Hi")
TOKEN = "a-token-of-some-length"
AUTHORISED = {"Authorization": f"Bearer {TOKEN}"}
CHAT = "/v1/chat/completions"
BOS = "tokenizer.ggml.bos_token_id"


def client_of(gateway, key=TOKEN):
    direct = openai.DefaultHttpxClient(trust_env=False)
    url = f"http://{gateway.http}/v1"
    return openai.OpenAI(
        base_url=url, api_key=key, max_retries=0, timeout=PATIENCE_S, http_client=direct
    )


def figure(gateway, name):
    text = Monitor(f"http://{gateway.http}").call("metrics", headers=AUTHORISED).read().decode()
    lines = (line for line in text.splitlines() if line.startswith(f"layerline_{name}{{"))
    return sum(float(line.split()[-1]) for line in lines if NAME in line)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return TINY.write(tmp_path_factory.mktemp("model") / NAME)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, model, small_model, nodes):
    with Processes(tmp_path_factory.mktemp("gateway")) as processes:
        processes.config(stages(model, *nodes[:2], context=4096, draft=str(model)))
        processes.config(two_roles(small_model, nodes[:1], nodes[1:2]), "pictures.yaml")
        started = Gateway(
            processes, "--also=pictures.yaml", "--max-body=1MB", LAYERLINE_TOKEN=TOKEN
        )
        yield started
        started.stop()


@pytest.fixture(scope="module")
def client(gateway):
    return client_of(gateway)


def chat(client, messages=HI, **fields):
    return client.chat.completions.create(**{"model": NAME, "messages": messages, **fields})


def text_of(client, messages=HI, **fields):
    return chat(client, messages, **{"max_tokens": 12, **fields}).choices[0].message.content


def test_only_language_models_are_listed(client):
    [listed] = client.models.list()
    assert (listed.id, listed.object) == (NAME, "model")
    assert client.models.retrieve(NAME) == listed
    assert listed.info["meta"]["capabilities"]["builtin_tools"] is False


@pytest.mark.parametrize("spelling", ["max_tokens", "max_completion_tokens"])
def test_a_chat(client, spelling):
    answer, prompt = chat(client, **{spelling: 12}), len(prompt_ids("Hi"))
    [choice], usage = answer.choices, answer.usage
    assert (choice.message.role, choice.message.content) == ("assistant", TINY.answer("Hi"))
    assert (answer.object, answer.model, choice.finish_reason) == (
        "chat.completion",
        NAME,
        "length",
    )
    assert (usage.prompt_tokens, usage.completion_tokens) == (prompt, 12)
    assert usage.total_tokens == prompt + 12


def test_a_streamed_chat(client):
    first, *middle, last, usage = chat(
        client, max_tokens=12, stream=True, stream_options={"include_usage": True}
    )
    assert first.choices[0].delta.role == "assistant"
    assert "".join(chunk.choices[0].delta.content for chunk in middle) == TINY.answer("Hi")
    assert {chunk.choices[0].finish_reason for chunk in middle} == {None}
    assert (last.choices[0].finish_reason, last.id) == ("length", first.id)
    assert (usage.choices, usage.usage.completion_tokens) == ([], 12)
    with client.chat.completions.stream(model=NAME, messages=HI, max_tokens=3) as stream:
        assert all(event.chunk.choices for event in stream if event.type == "chunk")


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("form", ["text", "list", "ids"])
def test_a_completion(client, form, is_streamed):
    ids = prompt_ids("Hi")
    text = tokenizer().decode(ids, skip_special_tokens=False)
    prompt, whole = {"text": text, "list": [text], "ids": ids}[form], TINY.answer("Hi")
    answer = client.completions.create(
        model=NAME, prompt=prompt, max_tokens=12, stop=[whole[5:8]], stream=is_streamed
    )
    choices = [chunk.choices[0] for chunk in answer] if is_streamed else answer.choices
    assert "".join(choice.text for choice in choices) == whole.partition(whole[5:8])[0]
    assert choices[-1].finish_reason == "stop"
    assert is_streamed or answer.usage.prompt_tokens == len(ids)


def test_seeds_and_penalties(client):
    drawn = [text_of(client, temperature=1, seed=seed) for seed in (1, 1, 2)]
    assert drawn[0] == drawn[1] != drawn[2]
    for penalty in ("frequency_penalty", "presence_penalty"):
        texts = [text_of(client, max_tokens=40, **{penalty: size}) for size in (-2, 0, 2)]
        assert len(set(texts[0])) < len(set(texts[1])) < len(set(texts[2]))


def test_the_forms_of_messages_that_clients_send(client):
    parts = [{"type": "text", "text": "One"}, {"type": "text", "text": "two"}]
    given = [
        {"role": "user", "content": parts, "name": "Ann"},
        {"role": "assistant", "content": "Yes", "refusal": None, "tool_calls": []},
        {"role": "user", "content": "Go"},
    ]
    assert text_of(client, given) == TINY.answer("One\ntwo", "Yes", "Go")
    roles = ([{"role": role, "content": "Be brief"}, *HI] for role in ("system", "developer"))
    assert len({text_of(client, messages) for messages in roles}) == 1


def test_fields_that_ask_for_nothing_are_accepted(client):
    neutral = {"n": 1, "tools": [], "tool_choice": "none", "logprobs": False, "logit_bias": {}}
    neutral |= {"response_format": {"type": "text"}, "top_p": 1, "stop": "", "audio": None}
    harmless = {"user": "ann", "store": False, "metadata": {"a": "b"}}
    assert text_of(client, **neutral, **harmless) == TINY.answer("Hi")


PICTURE = {"type": "image_url", "image_url": {"url": "data:,"}}


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools", "or give []"),
        ({"tool_choice": "required"}, "tool_choice", "not supported"),
        ({"n": 2}, "n", "or give 1"),
        ({"logprobs": True}, "logprobs", "not supported"),
        ({"logit_bias": {"1": 5}}, "logit_bias", "not supported"),
        ({"response_format": {"type": "json_object"}}, "response_format", "not supported"),
        ({"temprature": 1}, "temprature", "Did you mean 'temperature'"),
        ({"max_completion_tokens": 0}, "max_completion_tokens", "greater than or equal to 1"),
        ({"temperature": "hot"}, "temperature", "'hot'"),
        ({"stop": [""]}, "stop", "at least 1 character"),
        ({"stop": ["a"] * 65}, "stop", "64 strings"),
        ({"stream": "yes"}, "stream", "true or false"),
        ({"messages": []}, "messages", "one or more"),
        ({"messages": [{"role": "tool", "content": ""}]}, "messages[0].role", "'tool'"),
        ({"messages": [{"role": "user"}]}, "messages[0].content", "a string"),
        ({"messages": conversation([PICTURE])}, "messages[0].content[0]", "only text"),
        ({"messages": conversation("a" * 5000)}, "messages", "tokens, but the context of 4,096"),
        ({"messages": conversation("a" * 900_000)}, "messages", "characters, but the context"),
        ({"model": "small"}, "model", "not a language model"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_cannot_be_obeyed_is_refused_by_name(client, fields, param, words):
    with pytest.raises(openai.BadRequestError) as caught:
        chat(client, extra_body=fields)
    assert (caught.value.param, caught.value.type) == (param, "invalid_request_error")
    assert words in caught.value.body["message"]


@pytest.mark.parametrize("prompt", ["", [], ["a", "b"], [len(TOKENS)], [-1], 5])
def test_a_prompt_that_cannot_be_continued(client, prompt):
    with pytest.raises(openai.BadRequestError) as caught:
        client.completions.create(model=NAME, prompt=prompt, stream=True)
    assert caught.value.param == "prompt"


def test_every_error_has_openais_form(gateway, client):
    with pytest.raises(openai.NotFoundError, match=f"Did you mean '{NAME}'") as caught:
        chat(client, model="Tiny")
    assert caught.value.code == "model_not_found"
    with pytest.raises(openai.AuthenticationError) as caught:
        client_of(gateway, "wrong").models.list()
    assert caught.value.code == "invalid_api_key"
    refused = [
        (gateway.post(CHAT, b"{", AUTHORISED), 400),
        (gateway.post(CHAT, b'{"messages": [], "\\ud800": 1}', AUTHORISED), 400),
        (gateway.post(CHAT, None, AUTHORISED | {"Content-Length": "2000000"}), 413),
        (gateway.get(CHAT, AUTHORISED), 405),
        (gateway.post("/v1/responses", {}, AUTHORISED), 404),
    ]
    for answer, status in refused:
        assert answer.error(status).keys() == {"message", "type", "param", "code"}
    assert "ends in /v1" in gateway.post("/chat/completions", {}, AUTHORISED).error(404)


def test_a_picture_model_is_served_beside_it(gateway):
    assert gateway.post("/classify", png(0), AUTHORISED).json["top"]
    assert CHAT in gateway.post(f"/classify?model={NAME}", png(0), AUTHORISED).error(400)
    tensors = {"inputs": [{"name": "tokens", "datatype": "INT64", "shape": [1], "data": [1]}]}
    assert CHAT in gateway.post(f"/v2/models/{NAME}/infer", tensors, AUTHORISED).error(400)


def test_the_metrics_count_tokens_guesses_and_state(gateway, client):
    before = figure(gateway, "tokens_total")
    chat(client, max_tokens=50)
    assert figure(gateway, "tokens_total") == before + 50
    assert 0 < figure(gateway, "guesses_accepted_total") <= figure(gateway, "guesses_total")
    assert figure(gateway, "sequences_room") == MAX_SLOTS
    manual = (CHECKOUT / "docs/monitor.md").read_text()
    served = gateway.get("/metrics", AUTHORISED).body.decode()
    names = (set(re.findall(r"\blayerline_\w+", text)) for text in (manual, served))
    assert set.difference(*names) == {"layerline_cache_hits_total"}
    for_a_token = 4 * 2 * 2 * 16 * 4  # Blocks, keys and values, heads, their size, bytes.
    held, rest = divmod(figure(gateway, "node_state_bytes"), for_a_token)
    assert held >= len(prompt_ids("Hi")) + 49 and not rest


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_client_that_hangs_up_ends_its_sequence(gateway, client, is_streamed):
    before = figure(gateway, "tokens_total")
    if is_streamed:
        with chat(client, stream=True) as stream:
            next(stream)
    else:
        with pytest.raises(openai.APITimeoutError):
            chat(client, timeout=0.3)
    eventually(
        lambda: not figure(gateway, "requests_in_hand") + figure(gateway, "sequences_running")
    )
    assert figure(gateway, "tokens_total") - before < 3000


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_lost_node_is_an_error_and_no_short_answer(model, processes, is_streamed):
    node = holding_node(processes, len(prompt_ids("Hi")) + 3)
    processes.config(stages(model, node.address))
    client = client_of(Gateway(processes, "--wait=0"))
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(lambda: list(chat(client, stream=is_streamed)))
        node.log.wait_for("Held")
        node.process.kill()
        with pytest.raises(openai.APIError, match=node.address) as caught:
            reading.result()
    assert caught.value.type == "server_error"
    assert is_streamed or caught.value.status_code == 503


@pytest.mark.slow
def test_a_stream_is_kept_open_while_quiet_and_told_when_the_gateway_stops(model, processes):
    node = holding_node(processes, 0)
    processes.config(stages(model, node.address))
    gateway = Gateway(processes)
    stream = chat(client_of(gateway), stream=True)
    gateway.command.process.terminate()
    with pytest.raises(openai.APIError, match="the gateway is stopping"):
        list(stream)
    gateway.command.finish()


def test_two_hundred_clients_get_their_own_whole_answers_or_a_refusal(model, processes):
    def ask(number):
        try:
            answer = chat(
                client, conversation(f"I am {number}"), max_tokens=8, stream=number % 2 > 0
            )
        except openai.RateLimitError as error:
            assert error.response.headers["retry-after"]
            refusals.release()
            return None
        if number % 2:
            return "".join(chunk.choices[0].delta.content or "" for chunk in answer)
        return answer.choices[0].message.content

    node, refusals = holding_node(processes, 0), threading.Semaphore(0)
    processes.config(stages(model, node.address, context=128))
    gateway = Gateway(processes)
    client, process = client_of(gateway), psutil.Process(gateway.command.process.pid)
    before = process.memory_info().rss
    with ThreadPoolExecutor(200) as pool:
        asked = pool.map(ask, range(200))
        # No answer has ended yet, so these waited for none.
        assert all(refusals.acquire(timeout=PATIENCE_S) for _ in range(200 - MIN_CAPACITY))
        node.process.send_signal(signal.SIGUSR1)
        texts = {number: text for number, text in enumerate(asked) if text is not None}
    assert texts == {number: TINY.answer(f"I am {number}", tokens=8) for number in texts}
    assert len(texts) == MIN_CAPACITY
    assert process.memory_info().rss - before < 40e6


def test_language_models_are_loaded_from_the_models_folder(processes, small_model, nodes, tmp_path):
    TINY.write(tmp_path / "models" / NAME, template="")
    TINY.write_gguf(tmp_path / "one.gguf", **{"tokenizer.ggml.add_bos_token": True, BOS: 0})
    processes.config(two_roles(small_model, nodes[:1], nodes[1:2]))
    gateway = Gateway(processes, "--models", tmp_path / "models")
    client, roles = client_of(gateway), {"roles": {"all": {"nodes": nodes[:1]}}}
    gateway.upload("one.gguf", (tmp_path / "one.gguf").read_bytes())
    for name, draft in ((NAME, "lookup"), ("one", NAME)):
        config = json.dumps({**roles, "precision": "float32", "draft": draft})
        assert gateway.load(name, config).json == {"name": name, "state": "READY"}
    assert text_of(client, model="one") == TINY.answer("Hi")
    with pytest.raises(openai.BadRequestError, match="has no chat template"):
        chat(client)
    usages = (
        client.completions.create(model=n, prompt="Hi", max_tokens=1).usage for n in (NAME, "one")
    )
    assert [usage.prompt_tokens for usage in usages] == [2, 3]
    assert gateway.unload("one").status == 200
    assert [each.id for each in client.models.list()] == [NAME]
    gateway.stop()
