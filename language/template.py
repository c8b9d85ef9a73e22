"""A model's chat template, which turns messages into the text of a prompt."""

import json
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ..errors import ConfigError, ModelError

_WORKER = Path(__file__).with_name("template_worker.py")
_SECONDS = 5.0


class ChatTemplate:
    """Any thread may use it. It has a process from its first use until `close`."""

    def __init__(self, source: str, model: str) -> None:
        self._source = source
        self._model = model
        self._lock = threading.RLock()
        self._worker: subprocess.Popen[bytes] | None = None

    def render(self, variables: Mapping[str, object]) -> str:
        if not self._source:
            raise ModelError(
                f"{self._model} has no chat template, so it was probably not trained to chat. "
                "Use its Instruct or Chat version."
            )
        reply = self._ask({"template": self._source, "variables": variables})
        if "refusal" in reply:
            raise ConfigError(f"{self._model} does not take these messages: {reply['refusal']}")
        if "error" in reply:
            raise ModelError(
                f"the chat template of {self._model} is broken: {reply['error'].rstrip('.')}. "
                "Download the model again, or mend its template."
            )
        return reply["text"]

    def close(self) -> None:
        with self._lock:
            if worker := self._worker:
                self._worker = None
                with suppress(OSError), worker:
                    worker.kill()

    def _ask(self, request: Mapping[str, object]) -> dict[str, str]:
        with self._lock:
            if self._worker is None or self._worker.poll() is not None:
                self.close()
                self._worker = subprocess.Popen(
                    [sys.executable, "-P", _WORKER, str(_SECONDS)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                )
            requests, replies, line = self._worker.stdin, self._worker.stdout, b""
            assert requests and replies
            try:
                with suppress(OSError):
                    requests.write(json.dumps(request).encode() + b"\n")
                    requests.flush()
                    line = replies.readline()
            finally:
                if not line:  # If interrupted too, or the next request would get this reply.
                    self.close()
        return json.loads(line) if line else {"error": f"it did not end within {_SECONDS:g} s"}
