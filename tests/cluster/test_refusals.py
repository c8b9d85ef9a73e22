"""Each mistake gives one message, with its line and a remedy."""

from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from layerline.cluster.load import load_config
from layerline.errors import ConfigError
from support import CHECKOUT

START = "model: m\nroles:\n  a:\n"
VALID = START + "    nodes: 1\n"


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("", 1, "no roles"),
        ("roles: {a: {nodes: 1}}", 1, "names no model"),
        ("just words", 1, "must be `key: value` lines"),
        ("modle: m", 1, "unknown key 'modle' in the config. Did you mean 'model'?"),
        (VALID + "    untill: x", 5, "in 'roles.a'. Did you mean 'until'?"),
        (VALID + "    codec: q8", 5, "Valid there: until, nodes, shards, tiles,"),
        (VALID + "    device: gpu", 5, "as in `hosts: {default: {device: gpu}}`"),
        (VALID + "    wait_ms: 5", 5, "It belongs inside a role's `batch`"),
        (VALID + "compress: q4", 5, "It belongs to the role whose output"),
        (VALID + "engine: openvino", 5, "It belongs under `hosts`"),
        (VALID + "  a: {}", 5, "'a' appears twice in 'roles', first on line 3"),
        (VALID + "  b: {nodes: 1}", 3, "'a' and 'b' both lack `until`"),
        (VALID + "  until: x", 5, "Indent it below the role's name"),
        (VALID + "    shards: 2", 5, "both `nodes` and `shards`"),
        (VALID + "    until: {x: y}", 5, "must be a layer's name"),
        (START, 3, "role 'a' has no nodes"),
        ("model: m\nroles: [a]", 2, "but it is a list"),
        (START + "    nodes: []", 4, "empty list"),
        (START + "    nodes: 0", 4, "from 1 to 256"),
        (START + "    nodes: 1.5", 4, "whole number"),
        (START + "    shards: [7103, 7104]", 4, "A port needs its host"),
        (START + "    nodes: pi1, pi2", 4, "Several go in brackets"),
        (START + "    nodes: [localhost:0]", 4, "port 0"),
        (START + "    nodes: [localhost:70000]", 4, "ports end at 65535"),
        (START + "    shards:\n    - localhost: 7101", 5, "Write localhost:7101"),
        (START + "    shards:\n    - localhost\n    - [localhost:12345]", 6, "twice"),
        (START + "    shards: [{share: 2}]", 4, "has no nodes"),
        (START + "    shards: [{nodes: 1, share: 0}]", 4, "above 0"),
        (START + "    nodes: [10.0.0.2]", 3, "`layerline keygen cluster.key`"),
        (VALID + "insecure: maybe", 5, "true or false"),
        (VALID + "scores: sofmax", 5, "Did you mean 'softmax'?"),
        (VALID + "input: {std: [1, 0, 1]}", 5, "divided by it"),
        (VALID + "input: {mean: [1, 2]}", 5, "one number, or three"),
        (VALID + "input: {scale: 1/0}", 5, "must be a number"),
        (VALID + "input: {scale: nan}", 5, "must be a number"),
        (VALID + "input: {scale: 0}", 5, "blanks every picture"),
        (VALID + "input: {crop: 224}", 5, "at most 1"),
        (VALID + "input: {size: 224x224}", 5, "[height, width]"),
        (VALID + "input: {size: [3, 224, 224]}", 5, "[height, width]"),
        (VALID + "outputs: []", 5, "empty list"),
        (VALID + "outputs: [[fc1]]", 5, "'outputs' must be a layer's name"),
        (VALID + "nodes: 2", 5, "is not an address"),
        (VALID + "nodes: [localhost:0]", 5, "port 0"),
        (VALID + "nodes: [localhost, pi1]", 5, "pi1:12345 is not a loopback address"),
        (VALID + "hosts: {default: {memory: 512}}", 5, "must be a size with its unit"),
        (VALID + "hosts: {memory: 1GB}", 5, "belongs below `default`"),
        (VALID + "hosts: {threads: 2}", 5, "belongs below `default`"),
        (VALID + "hosts: {default: {threads: 0}}", 5, "'hosts.default.threads' must be"),
        (START + "    nodes: localhost\nhosts: {localhots: {}}", 5, "Did you mean 'localhost'?"),
        (START + "    nodes: localhost\nhosts: {localhost: {}, LocalHost: {}}", 5, "twice"),
        (START + "\tnodes: 1", 4, "indented with a tab"),
        ("model: \u201cm\u201d", 1, "curly quotes"),
        (START + "    nodes:\n      \u2013 pi1", 4, "long dash"),
        (START + "    nodes:\n      - [::1]:7101", 5, "IPv6 address in quotes"),
        (START + "    nodes: [[fe80::1]:7101]", 4, "IPv6 address in quotes"),
        (START + "    nodes: [pi1,\nkey: k\nlabels: l", 4, "bracket is closed"),
        ("model:m\n\nroles:\n", 1, "space after the colon"),
        ("model:m  # a comment\nroles:\n", 1, "space after the colon"),
        (f"```yaml\n{VALID}```", 1, "backticks"),
        ("model: 'm\nroles:\n", 1, "Close the quotes"),
        ('model: "C:\\models\\a.onnx"', 1, "single quotes"),
        ('model: "C:\\temp"', 1, "single quotes"),
        ('model: "\\UFFFFFFFF"', 1, "out of range"),
        ("model: m\n# \x1b", 2, "U+001B"),
        (VALID + "   until: x", 5, "indentation"),
        (VALID + "key: *k", 5, "Define the anchor"),
        (VALID + "key: !include k", 5, "tag '!include'"),
        (VALID + "<<: 1", 5, "alias of a mapping"),
        (VALID + "---\nmodel: n", 6, "second YAML document"),
        ("a: " + "[" * 5000, 1, "limit of 20 levels"),
        ("a: &a [*a]", 1, "limit of 20 levels"),
        ("a: &a {<<: *a}", 1, "limit of 20 levels"),
        ("a: " + "x" * 5000, 1, "limit of 4,096 characters"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_a_mistake_is_named_with_its_line(refusal, text, line, words):
    message = refusal(text)
    assert message.startswith(f"cluster.yaml:{line}: ")
    assert words in message


def test_a_missing_file_suggests_init(tmp_path):
    with pytest.raises(ConfigError, match="`layerline init`"):
        load_config(tmp_path / "cluster.yaml")


def test_a_large_file_is_refused_unparsed(refusal):
    assert "limit of 262,144 bytes" in refusal(VALID + "#" * 2**18)


def test_aliases_that_stand_for_billions_of_values_are_refused(refusal):
    levels = [f"l{n}: &l{n} [{f'*l{n - 1}, ' * 10}]" for n in range(1, 12)]
    assert "limit of 20,000" in refusal("\n".join(["l0: &l0 x", *levels]))


def test_a_dict_that_contains_itself_is_refused():
    config = {}
    config["roles"] = config
    with pytest.raises(ConfigError, match="limit of 20 levels"):
        load_config(config)


EXAMPLE = (CHECKOUT / "cluster.yaml").read_text()
KEYS = st.sampled_from(
    "model weights input size scale mean labels key insecure hosts default threads "  # noqa: SIM905
    "memory outputs roles until nodes shards share node fc1".split()
)
SCALARS = st.none() | st.integers() | st.floats() | st.binary() | st.text(st.characters()) | KEYS
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3)
)
EDITS = st.tuples(
    st.integers(0, len(EXAMPLE)), st.integers(0, 8), st.text("[]{}:,-&*!|>'\"#%?<~\\ \t\n0a\x85")
)
quickly = settings(
    derandomize=True, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck)
)


@quickly
@given(st.lists(EDITS, max_size=3))
def test_a_damaged_file_raises_nothing_but_config_errors(load, edits):
    text = EXAMPLE
    for start, removed, inserted in edits:
        text = text[:start] + inserted + text[start + removed :]
    with suppress(ConfigError):
        load(text.encode())


@quickly
@given(st.dictionaries(KEYS, VALUES, max_size=2), VALUES)
def test_any_dict_raises_nothing_but_config_errors(top, shards):
    with suppress(ConfigError):
        load_config({"model": "m", "roles": {"a": {"shards": shards}}} | top)
