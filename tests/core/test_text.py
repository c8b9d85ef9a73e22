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
