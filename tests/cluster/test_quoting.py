"""What stands in quotes is read as it was written, or refused."""

import json

import pytest
import yaml

ROLES = "\nroles: {whole: {nodes: 1}}"
NAMES = ["réseau.onnx", "模型 😀.onnx", "C:\\new\\Large.onnx", 'a "b".onnx', "é " * 60 + ".onnx"]


@pytest.mark.parametrize("folder", ["D:", "models", ".", ""])
@pytest.mark.parametrize(
    "name",
    "Large Pets New new tiny alex best eff fast res vgg 01 x64 xception".split(),  # noqa: SIM905
)
def test_a_windows_path_in_double_quotes_is_refused(refusal, folder, name):
    problem = refusal(f'# one\nmodel: "{folder}\\{name}.onnx"{ROLES}')
    assert problem.startswith("cluster.yaml:2: ") and "single quotes" in problem


@pytest.mark.parametrize(
    "path", [r"D:\_old.onnx", r".\_old.onnx", r"D:\u2022.onnx", r"D:\U00002022", r"a\ b", r"a\n"]
)
def test_rarer_escapes_in_a_path_are_refused_too(refusal, path):
    assert "single quotes" in refusal(f'model: &name "{path}"{ROLES}')


def test_the_escape_that_init_wrote_for_a_fixed_space_is_read_with_a_warning(load, caplog):
    assert load(r'model: "a\_b.onnx"' + ROLES).model == "a\xa0b.onnx"
    assert "cluster.yaml:1: " in caplog.text and "single quotes" in caplog.text


@pytest.mark.parametrize("name", NAMES)
def test_escapes_that_programs_write_are_read(load, caplog, name):
    config = {"model": name, "roles": {"whole": {"nodes": 1}}}
    for text in (yaml.safe_dump(config, default_style='"'), json.dumps(config, ensure_ascii=False)):
        assert load(text.encode()).model == name
    assert not caplog.text


@pytest.mark.parametrize("quote", "'\"")
@pytest.mark.parametrize("space", "\xa0\u2009\u202f\u3000\u200b")
def test_odd_spaces_are_kept_inside_quotes_only(load, quote, space):
    text = f"\u200bmodel:\xa0{quote}a{space}b.onnx\u200b{quote}\xa0# it's{ROLES}"
    assert load(text).model == f"a{space}b.onnx"


def test_a_size_may_have_any_space_before_its_unit(load):
    config = load(f'model: a{ROLES}\nhosts: {{default: {{memory: "700\u202fMB"}}}}')
    assert config.hosts["default"].memory == 700_000_000
