"""Stopping the code in a file that is not trusted, should vetting have missed it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from .refusals import holds_code

_HOMES_OF_FUNC_LOAD = (
    "keras.src.utils.python_utils",
    "tf_keras.src.utils.generic_utils",
    "tensorflow.python.keras.utils.generic_utils",
)


@contextmanager
def refusing_code(path: Path) -> Iterator[None]:
    """Every Keras turns saved bytecode into a function through its `func_load`."""
    refusal, was_asked = holds_code(path, "a lambda"), False

    def refuse(*_: object, **__: object) -> NoReturn:
        nonlocal was_asked
        was_asked = True
        raise refusal

    with ExitStack() as undo:
        for module in map(import_module, _HOMES_OF_FUNC_LOAD):
            undo.callback(setattr, module, "func_load", module.func_load)
            vars(module)["func_load"] = refuse
        try:
            yield
        finally:
            if was_asked:  # Keras wraps what a layer raises in errors of its own.
                raise refusal from None
