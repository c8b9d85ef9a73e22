# ruff: noqa: RUF001  Texts in Cyrillic and Greek are meant.
import io

import pytest
from PIL import Image

from layerline.core.text import read_text
from layerline.errors import ConfigError

WIDE = ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@pytest.fixture
def read(tmp_path):
    def read(data, **options):
        (tmp_path / "file").write_bytes(data)
        return read_text(tmp_path / "file", "labels file", **options)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", *WIDE])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("text", ["café\nchat\n", "一\n猫\n犬\n", "cat"])
def test_unicode_reads_the_same_with_and_without_a_mark(read, encoding, mark, text):
    assert read((mark + text).encode(encoding)) == text


def test_windows_1252_keeps_its_accents(read):
    assert read("café 5€".encode("cp1252")) == "café 5€"


@pytest.mark.parametrize("count", [6, 1000])
def test_a_few_cyrillic_names_among_english_ones_are_refused_too(read, count):
    names = [f"n{number:08} tabby cat" for number in range(count)]
    names[count // 3], names[count // 2] = "египетская кошка", "собака"
    with pytest.raises(ConfigError, match=r"save it .* in UTF-8"):
        read("\n".join(names).encode("cp1251"))


@pytest.mark.parametrize("words", ["modèle pour l'été", "câmera do portão", "pää yö", "90°", "5€"])
def test_a_config_with_windows_1252_in_it_is_read(read, words):
    text = f"model: resnet18  # {words}\nnodes: [pi1.local]\n"
    assert read(text.encode("cp1252")) == text


def test_a_code_page_is_never_assumed_in_silence(read, caplog):
    read("kočka\npes\n".encode())
    assert not caplog.text
    read("kočka\npes\n".encode("cp1250"))
    assert "is read as Windows-1252. If it is not, save it as UTF-8" in caplog.text


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize(
    "text",
    [
        "",
        "a",
        "®\n",
        "♠\n♥\n♦\n♣\n",
        "✓,▲",
        "👍,½,😀",
        '["亞齊語", "未確定"]',
        "# coding: cp1252\né",
    ],
)
def test_valid_utf_8_is_never_taken_for_anything_else(read, mark, text):
    assert read((mark + text).encode()) == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_the_end_of_file_mark_of_dos_is_dropped(read, encoding):
    assert read("café\r\nchat\r\n\x1a".encode(encoding)) == "café\nchat\n"


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "кошка\nсобака\n"),
        ("koi8-r", "кошка\nсобака\nптица\n"),
        ("cp1253", "γάτα\nσκύλος\n"),
        ("shift-jis", "ねこ\nいぬ\n自動車\n"),
        ("gbk", "汽车\n行人\n自行车\n"),
        ("big5", "汽車\n行人\n腳踏車\n"),
        ("euc-kr", "고양이\n강아지\n"),
    ],
)
def test_other_code_pages_are_refused_with_advice(read, encoding, text):
    with pytest.raises(ConfigError, match=r"save it .* in UTF-8"):
        read(text.encode(encoding))


@pytest.mark.parametrize("newline", [b"\r\n", b"\r", b"\r\r\n"])
def test_every_line_ending_becomes_a_newline(read, newline):
    assert read(newline.join([b"a", b"", b"b"])) == "a\n\nb"


def test_a_picture_is_not_text(read):
    picture = io.BytesIO()
    Image.new("RGB", (8, 8)).save(picture, "PNG")
    with pytest.raises(ConfigError, match=r"labels file .* is not text"):
        read(picture.getvalue())


def test_the_limit_is_inclusive(read):
    assert read(b"12345", limit=5) == "12345"
    with pytest.raises(ConfigError, match="limit of 5 bytes"):
        read(b"123456", limit=5)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent", "does not exist"), (".", "is a folder"), ("x" * 300, "cannot be")],
)
def test_a_path_that_cannot_be_read_gives_the_cause(tmp_path, name, cause):
    with pytest.raises(ConfigError, match=cause):
        read_text(tmp_path / name, "labels file")
