"""Why a Keras model is refused, and what to do about it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ....errors import LayerlineError, ModelError

OPS_THAT_REACH_OUTSIDE = re.compile(r".*PyFunc.*|ReadFile|WriteFile|MatchingFiles|ImmutableConst")
"""TensorFlow's operators that call Python or touch files."""

REBUILD_IT = "Build that part from other layers, or move it out of the model."
LOAD_IT_YOURSELF = (
    "Load it in Python, beside the code that defines it, and pass it as "
    "`layerline.launch(config, model=model)`; or write a SavedModel with `model.export(FOLDER)`."
)


def holds_code(path: Path, what: str) -> ModelError:
    return ModelError(
        f"{path} holds code ({what}), which would run with all your rights. If you trust the file, "
        "pass --trust-model-code (in Python, trust_model_code=True)."
    )


def needs_custom_object(path: Path, name: str) -> ModelError:
    return ModelError(
        f"{path} uses '{name}', a custom layer or function whose code is not in the file. "
        f"{LOAD_IT_YOURSELF}"
    )


@contextmanager
def explained(failure: str, remedy: str) -> Iterator[None]:
    """TensorFlow, Keras and tf2onnx raise errors of every class, with pages of text."""
    try:
        yield
    except LayerlineError:
        raise
    except Exception as error:
        raise ModelError(f"{failure}: {gist(error)}.\n{remedy}") from error


def gist(error: BaseException) -> str:
    """Keras wraps an error once for each layer that it passes. The innermost says what is wrong."""
    text = re.sub(r"\x1b\[\d+m", "", str(error)).rpartition("Exception encountered")[2]
    text = re.sub(r"^( when calling .*|:)", "", text).strip()
    if text.startswith("in user code:"):  # A traceback, which ends in the message.
        text = text.rpartition("\n")[2].strip()
    line, *rest = [line.strip() for line in text.splitlines() if line.strip()] or [""]
    while line.endswith(":") and rest:
        line += f" {rest.pop(0)}"
    return line[:300].rstrip(".: ") or type(error).__name__
