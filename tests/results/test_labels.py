import pytest

from layerline.errors import ConfigError
from layerline.results.labels import read_labels
from support import OUTSIDE_DATA, needs_outside_data

FORMS = {
    "plain": "cat\ncafé au lait\n",
    "commented": "# my classes\ncat\ncafé au lait",
    "synset": "n02123045 cat, tabby cat\nn07920052 café au lait\n",
    "numbered": "0 cat\n1 café au lait\n",
    "colons": "1: café au lait\n0:cat\n",
    "tabs": "0\tcat\n1\tcafé au lait\n",
    "list": '["cat",\n"café au lait"]',
    "index to name": '{"1": "café au lait",\n"0": "cat"}',
    "name to index": '{"café au lait": 1,\n"cat": 0}',
    "keras": '{"0": ["n02123045", "cat"],\n"1": ["n07920052", "café au lait"]}',
    "hugging face": '{"depths": [3],\n"id2label": {"0": "cat", "1": "café au lait"}}',
}
SAVINGS = {
    "clean": str.encode,
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "decomposed": lambda text: text.replace("é", "e\u0301").encode(),
    "untidy": lambda text: ("\n " + text.replace("\n", " \t\n\n  ")).encode(),
    "nbsp": lambda text: text.replace(" ", "\xa0").encode(),
}


@pytest.fixture
def read(tmp_path):
    def read(data, name="labels.txt"):
        (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return read_labels(tmp_path / name)

    return read


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("saving", SAVINGS)
def test_every_form_reads_the_same_however_it_is_saved(read, form, saving):
    assert read(SAVINGS[saving](FORMS[form])) == {0: "cat", 1: "café au lait"}


@pytest.mark.parametrize(
    "names",
    [
        ["red, ripe", "green"],
        ["5 euro", "10 euro"],
        ["0", "1"],
        ["4:3", "16:9"],
        ["0 defects", "scratch"],
        ["[background]", "#"],
    ],
)
def test_plain_names_that_resemble_another_form_stay_whole(read, names):
    assert read("\n".join(names)) == dict(enumerate(names))


def test_colour_codes_do_not_hide_a_lines_number(read):
    assert read("0 cat\n\x1b[32m1 dog\x1b[0m") == {0: "cat", 1: "dog"}


def test_numbered_lines_may_leave_gaps(read):
    assert read("0  person\n12  stop sign") == {0: "person", 12: "stop sign"}


def test_names_made_of_digits_can_map_to_indices(read):
    assert read('{"1": 0, "10": 1}') == {0: "1", 1: "10"}


@pytest.mark.parametrize(
    ("text", "name", "words"),
    [
        ("\n \n", "l.txt", "holds no labels"),
        ("0 cat\n0 dog", "l.txt", "class 0 is both 'cat' and 'dog'"),
        ('{"0": "cat", "0": "dog"}', "l.json", "class 0 is both"),
        ('["cat"\n"dog"]', "l.json", r"l\.json:2: this is not valid JSON"),
        ('{"cat": "dog"}', "l.json", "not a list or map of class names"),
        ("[null]", "l.json", "not a list or map"),
        ("[" * 100_000, "l.json", "not a list or map"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_without_clear_names_is_refused(read, text, name, words):
    with pytest.raises(ConfigError, match=words):
        read(text, name)


@needs_outside_data
def test_caffes_imagenet_classes():
    labels = read_labels(OUTSIDE_DATA / "synset_words.txt")
    assert (len(labels), labels[2], labels[281]) == (1000, "great white shark", "tabby")
