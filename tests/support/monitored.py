"""Calling a monitor as its page does."""

import io
import json
import urllib.error
import urllib.request
from contextlib import ExitStack, contextmanager
from unittest.mock import patch
from urllib.parse import urlencode

from prometheus_client.parser import text_string_to_metric_families

from layerline.cli.commands.run.options import open_monitor

from .checked import eventually
from .processes import PATIENCE_S

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def png(picture):
    picture.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


class Monitor:
    def __init__(self, url):
        self.url = url.rstrip("/") + "/"

    @classmethod
    def of(cls, command):
        return cls(command.log.wait_for(r"Monitor: (\S+)")[0])

    def call(self, path, body=None, headers=None, **query):
        """The response, whatever its status."""
        request = urllib.request.Request(
            f"{self.url}{path}?{urlencode(query)}", body, headers or {}
        )
        try:
            return _DIRECT.open(request, timeout=PATIENCE_S)
        except urllib.error.HTTPError as refusal:
            return refusal

    def state_when(self, holds, **query):
        states = []

        def ask():
            states[:] = [json.load(self.call("monitor/state", **query))]
            return states[0]["pipeline"] and holds(states[0])

        eventually(ask)
        return states[0]

    def drop(self, body, **query):
        return json.load(self.call("monitor/picture", body, **query))

    def metrics(self):
        """The families by name, as Prometheus' parser reads them."""
        text = self.call("metrics").read().decode()
        return {family.name: family for family in text_string_to_metric_families(text)}


@contextmanager
def monitoring(cluster):
    with ExitStack() as resources, patch("layerline.cli.commands.run.options.say") as say:
        open_monitor(resources, "127.0.0.1:0")(cluster._pipeline)
        yield Monitor(say.call_args.args[0].removeprefix("Monitor: "))
