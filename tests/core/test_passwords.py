import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerline.core.passwords import mask


@pytest.mark.parametrize(
    "password", ["secret", "p@ss", "a/b", "a#b", "a:b", "p@s/s#1:?x", "12/34", "b64/x==", "a@b c"]
)
@pytest.mark.parametrize("rest", ["cam", "cam:554/live", "[::1]:554/", "cam/x?user=me@example.org"])
def test_a_password_before_the_host_is_hidden_whole(password, rest):
    assert mask(f"rtsp://admin:{password}@{rest}") == f"rtsp://admin:***@{rest}"


@given(st.text("ab1@/#:?&% ", min_size=1).filter(lambda password: "://" not in password))
def test_any_mix_of_separators_is_hidden(password):
    assert mask(f"rtsp://me@home:{password}@cam:554/1") == "rtsp://me@home:***@cam:554/1"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("http://cam/v?user=a&pwd=s3&n=1", "http://cam/v?user=a&pwd=***&n=1"),
        ("http://cam:81/v?Password=p@s&s#", "http://cam:81/v?Password=***"),
        ("http://cam/v?access_token=abc.d-e", "http://cam/v?access_token=***"),
        (
            "rtsp://cam:554/user=admin_password=s3_channel=1_stream=0.sdp",
            "rtsp://cam:554/user=admin_password=***_channel=1_stream=0.sdp",
        ),
        (
            "tried rtsp://a:b@one/x, rtsp://two:554/y and 'rtsp://c:d@three'\nmail me@home",
            "tried rtsp://a:***@one/x, rtsp://two:554/y and 'rtsp://c:***@three'\nmail me@home",
        ),
    ],
)
def test_secrets_are_hidden_and_the_rest_is_kept(text, masked):
    assert mask(text) == masked
    assert mask(f"{masked}: refused") == f"{masked}: refused"


@pytest.mark.parametrize(
    "text",
    [
        "rtsp://cam:554/live",
        "rtsp://admin@cam:554/",
        "http://cam:81/v?user=me@example.org",
        "a:b@c",
    ],
)
def test_text_without_a_password_is_left_alone(text):
    assert mask(text) == text
