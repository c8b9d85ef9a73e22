"""Renders chat templates, in a process of its own: a JSON request and a JSON reply on each line.

A template comes with a stranger's model. Jinja's sandbox keeps it from files and objects, but only
a process can be held to limits on time and memory. It is run by its path, and imports only Jinja.
"""

import faulthandler
import json
import re
import signal
import sys
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

_MEMORY_BYTES = 1024**3
_OWN_TEXT = 1_000_000
"""The most characters that a template may add to the messages."""


class _RefusalError(TemplateError):
    """The template does not take these messages."""


def _refuse(message: str) -> NoReturn:
    raise _RefusalError(message)


@cache
def _compiled(source: str) -> Template:
    """With the settings and helpers that `transformers` gives a template."""
    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    jinja.filters["tojson"] = lambda value, **how: json.dumps(
        value, **{"ensure_ascii": False} | how
    )
    jinja.globals["raise_exception"] = _refuse
    jinja.globals["strftime_now"] = lambda form: datetime.now().strftime(form)
    # A `generation` block only marks text for training.
    return jinja.from_string(
        re.sub(
            r"({%-?\s*)(end)?generation(?=\s*-?%})",
            lambda tag: tag[1] + ("endif" if tag[2] else "if true"),
            source,
        )
    )


def _reply(request: dict[str, Any], size: int) -> dict[str, str]:
    try:
        text = _compiled(request["template"]).render(request["variables"])
    except _RefusalError as error:
        return {"refusal": str(error)[:500]}
    except MemoryError:
        return {"error": "it needs too much memory"}
    except Exception as error:  # A template can raise whatever Python can.
        line = getattr(error, "lineno", None)
        return {"error": f"{f'line {line}: ' if line else ''}{str(error)[:500]}"}
    return {"text": text} if len(text) <= size + _OWN_TEXT else {"error": "it writes too much"}


def main(seconds: float) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):  # macOS refuses, and a lower limit may be set already.
            resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    for line in sys.stdin:
        # Unlike a Python timer, this also ends one long operation.
        faulthandler.dump_traceback_later(seconds, exit=True)
        reply = _reply(json.loads(line), len(line))
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]))
