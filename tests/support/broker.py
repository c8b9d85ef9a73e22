"""A real Mosquitto on loopback, and a client that hears all that it passes on."""

import getpass
import json
import os
import shutil
import signal
import subprocess
import uuid
from pathlib import Path
from threading import Condition

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from support.processes import PATIENCE_S, Lines, free_addresses

_PROGRAM = shutil.which("mosquitto", path=f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin")


class Mosquitto:
    """Runs while it is entered. Enter it again to restart it on its port.

    It forgets everything then, unless it is `persistent`. `tls_port` needs a `certificate`.
    With a `host` from `support.network`, it runs there.
    """

    def __init__(self, folder: Path, *, login=None, persistent=False, certificate=None, host=None):
        if not _PROGRAM:
            pytest.skip("Mosquitto is missing; .ci/install-test-servers installs it")
        self.port, self.tls_port = (int(a.partition(":")[2]) for a in free_addresses(2))
        self.login = login
        ip, self._prefix = (host.ip, host.prefix) if host else ("127.0.0.1", ())
        self.url = f"mqtt://{ip}:{self.port}"
        self._config = folder / "mosquitto.conf"
        lines = [f"user {getpass.getuser()}", f"allow_anonymous {str(not login).lower()}"]
        if login:
            passwords = folder / "mosquitto.passwords"
            subprocess.run(["mosquitto_passwd", "-b", "-c", passwords, *login], check=True)
            lines.append(f"password_file {passwords}")
        if persistent:
            lines += ["persistence true", f"persistence_location {folder}/"]
        lines += ["log_type all", "set_tcp_nodelay true", f"listener {self.port} {ip}"]
        if certificate:
            lines += [f"listener {self.tls_port} {ip}"]
            lines += [f"certfile {certificate}", f"keyfile {certificate}"]
        self._config.write_text("\n".join([*lines, ""]))

    def __enter__(self):
        self._process = subprocess.Popen(
            [*self._prefix, _PROGRAM, "-c", self._config], stderr=subprocess.PIPE, encoding="utf-8"
        )
        self.log = Lines(self._process.stderr)
        self.log.wait_for(" running")
        return self

    def __exit__(self, *_):
        self.thaw()
        self._process.terminate()
        self._process.wait()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)


class Listener:
    """Subscribed to everything once it is entered, and again after a restart of the broker."""

    def __init__(self, broker: Mosquitto):
        self.messages = []
        self.latest = {}
        self._broker = broker
        self._subscriptions = 0
        self._changed = Condition()
        client = Client(CallbackAPIVersion.VERSION2, uuid.uuid4().hex, clean_session=False)
        if broker.login:
            client.username_pw_set(*broker.login)
        client.reconnect_delay_set(0.1, 0.5)
        client.on_connect = lambda *_: client.subscribe("#", 1)
        client.on_subscribe, client.on_message = self._subscribed, self._heard
        self.client = client

    def __enter__(self):
        self.client.connect("127.0.0.1", self._broker.port)
        self.client.loop_start()
        self.wait_until(lambda: self._subscriptions)
        return self

    def __exit__(self, *_):
        self.client.disconnect()
        self.client.loop_stop()

    @property
    def events(self):
        return [json.loads(m.payload) for m in self.messages[:] if m.topic.endswith("/events")]

    @property
    def changes(self):
        return [(event["label"], event["event"]) for event in self.events]

    def wait_until(self, holds):
        with self._changed:
            found = self._changed.wait_for(holds, PATIENCE_S)
            assert found, {topic: payload[:60] for topic, payload in self.latest.items()}

    def wait_for(self, topic, payload):
        self.wait_until(lambda: self.latest.get(topic) == payload)

    def _subscribed(self, *_):
        with self._changed:
            self._subscriptions += 1
            self._changed.notify_all()

    def _heard(self, _, __, message):
        with self._changed:
            self.messages.append(message)
            self.latest[message.topic] = message.payload
            self._changed.notify_all()
