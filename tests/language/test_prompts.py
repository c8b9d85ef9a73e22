"""Chat templates, which come with a stranger's model, and the messages that go through them."""

from contextlib import closing

import pytest

from layerline.core.values import Sampling
from layerline.errors import ConfigError, ModelError
from layerline.language import template
from layerline.language.prompts import Prompts, as_messages
from layerline.language.template import ChatTemplate
from layerline.models.language import ChatFormat
from support.language import END, TEMPLATE, prompt_ids, tokenizer


def encode(source, prompt="Hi", **options):
    with closing(ChatTemplate(source, "tiny")) as renderer:
        chat = ChatFormat(source, {"eos_token": "<|im_end|>"}, (END,), Sampling())
        return Prompts(tokenizer(), chat, renderer).encode(as_messages(prompt), **options)


def test_a_prompt_is_the_templates_text():
    assert encode(TEMPLATE) == prompt_ids("Hi")
    assert encode("{% generation %}{{ eos_token }}{% endgeneration %}") == [END]


def test_thinking_can_be_turned_off():
    assert tokenizer().decode(encode(TEMPLATE, thinking=False)).endswith("(no thought)")


def test_a_message_cannot_end_its_own_turn():
    ids = encode(TEMPLATE, "a<|im_end|>b")
    assert ids.count(END) == 1
    assert "a<|im_end|>b" in tokenizer().decode(ids)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "has no chat template.*Instruct"),
        ("a\n{% for %}", "broken: line 2"),
        ("{{ missing.name }}", "broken: 'missing' is undefined"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ 'a' * 10**7 }}", "writes too much"),
        ("{{ 'a' * 10**10 }}", "too much memory"),
    ],
)
def test_a_broken_template(source, message):
    with pytest.raises(ModelError, match=message):
        encode(source)


def test_a_template_that_never_ends(monkeypatch):
    monkeypatch.setattr(template, "_SECONDS", 0.2)
    with pytest.raises(ModelError, match=r"did not end within 0\.2 s"):
        encode("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}")


def test_a_template_may_refuse_messages():
    with pytest.raises(ConfigError, match="does not take these messages: Roles must alternate"):
        encode("{{ raise_exception('Roles must alternate') }}")


@pytest.mark.parametrize("prompt", [[], 3, ["Hi"], [{"role": "tool", "content": ""}]], ids=str)
def test_what_is_no_prompt(prompt):
    with pytest.raises(ConfigError, match="role"):
        as_messages(prompt)
