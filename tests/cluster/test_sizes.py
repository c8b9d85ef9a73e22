import pytest

from layerline.cluster.entry import parse_size


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("350MB", 350_000_000),
        ("1.5GB", 1_500_000_000),
        ("512MiB", 512 * 2**20),
        ("512Mi", 512 * 2**20),
        (" 2 g ", 2 * 10**9),
        ("0.5kib", 512),
        ("1TB", 10**12),
    ],
)
def test_a_size_is_decimal_unless_its_unit_has_an_i(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(
    "text",
    ["", "512", "MB", "-1GB", "0GB", "0.000001kB", "1,5GB", "1e3MB", "1PB", "9" * 12 + "TB"],
)
def test_what_lacks_a_unit_or_is_out_of_range_is_no_size(text):
    assert parse_size(text) is None


@pytest.mark.parametrize("text", ["\u0663GB", "1\u212aB"], ids=["arabic digit", "kelvin sign"])
def test_only_ascii_counts(text):
    assert parse_size(text) is None
