"""The broker's URL, and what becomes of names in topics."""

import json
import re
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerline.errors import ConfigError
from layerline.results.mqtt.topics import PASSWORD_VARIABLE, Topics, level, read_broker


@pytest.fixture(autouse=True)
def no_password(monkeypatch):
    monkeypatch.delenv(PASSWORD_VARIABLE, raising=False)


@pytest.mark.parametrize(
    ("url", "address", "prefix", "user", "password"),
    [
        ("mqtt://localhost", "mqtt://localhost:1883", "layerline/pi1", None, None),
        ("MQTTS://me@[::1]/home/a/", "mqtts://[::1]:8883", "home/a", "me", None),
        ("mqtt://me@x:p@s/s#?@localhost:7/a", "mqtt://localhost:7", "a", "me@x", b"p@s/s#?"),
        ("mqtt://m%3Ae:%25%ff@localhost/a", "mqtt://localhost:1883", "a", "m:e", b"%\xff"),
    ],
)
def test_a_url_is_read_as_people_write_it(url, address, prefix, user, password, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "pi1.local")
    broker = read_broker(url)
    assert (broker.address, broker.prefix) == (address, prefix)
    assert (broker.user, broker.password) == (user, password)


def test_the_environment_gives_the_password_that_the_url_lacks(monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, "s3cret%41")
    assert read_broker("mqtt://me@localhost").password == b"s3cret%41"
    assert read_broker("mqtt://me:own@localhost").password == b"own"
    assert "s3cret" not in repr(read_broker("mqtt://me@localhost"))
    with pytest.raises(ConfigError, match="but no user"):
        read_broker("mqtt://localhost")


@pytest.mark.parametrize(
    "url",
    [
        "",
        "localhost",
        "me:s3cret@localhost",
        "http://me:s3cret@localhost",
        "mqtt://me:s3cret",
        "mqtt://me:12/s3cret=@localhost",
        "mqtt://localhost:0",
        "mqtt://a..b",
        "mqtt://localhost/#",
        "mqtt://localhost/a/+",
        "mqtt://localhost/$SYS",
        "mqtt://localhost?password=s3cret",
    ],
)
def test_a_wrong_url_is_refused_and_never_quoted(url):
    with pytest.raises(ConfigError, match="--mqtt") as refusal:
        read_broker(url)
    assert "s3cret" not in str(refusal.value)


def test_topics_never_change():
    """Users' automations hold them."""
    assert Topics("p", "picamera:0").state(level("cell phone")) == "p/picamera_0/labels/cell_phone"
    assert (
        Topics("p", "rtsp://me:***@127.0.0.1:554/main").status
        == "p/127_0_0_1_554_main-7917deda/status"
    )
    assert (
        Topics("p", "camera:0").label_discovery("a/b")[0]
        == "homeassistant/binary_sensor/layerline_362d7848f117/a_b-1693b0cf/config"
    )


def test_names_that_look_alike_get_topics_of_their_own():
    alike = ["a/b", "a+b", "a#b", "a b", "猫", "犬", "", "#", "x" * 99, "x" * 100, "\udce9"]
    assert len(set(map(level, alike))) == len(alike)


names = st.text('aZ0 _-/+#$~:@?\0\n"{é猫')


@given(names, names)
def test_any_text_stays_text(source, label):
    topic, payload = Topics("p", source).label_discovery(label)
    config = json.loads(payload)
    assert re.fullmatch(r"homeassistant/binary_sensor/[\w-]+/[\w-]+/config", topic, re.ASCII)
    assert re.fullmatch(r"p/[\w-]+/labels/[\w-]+", config["state_topic"], re.ASCII)
    assert config["name"] == label
    assert level(level(label)) == level(label)
