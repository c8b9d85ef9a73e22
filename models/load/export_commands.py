"""For files that cannot be run as they are, the command that makes an ONNX file of them.

A checkpoint is a pickle, so its kind is told from the names in its bytes. It is never loaded.
"""

import shlex
import zipfile
from collections.abc import Sequence
from pathlib import Path

_LOOKED_AT = 16 * 2**20
_EXPORT = "torch.onnx.export({}, (torch.zeros(1, 3, 224, 224),), sys.argv[2]{})"
_SHAPE = "If its input is not 1, 3, 224, 224, put that shape in."


def for_tflite(path: Path) -> str:
    command: list[str | Path] = [
        "python",
        "-m",
        "tf2onnx.convert",
        "--tflite",
        path,
        "--output",
        _onnx(path),
    ]
    return _advice("a TensorFlow Lite file", "With the extra `keras`", command, path)


def for_checkpoint(path: Path) -> str:
    members, pickle = _contents(path)
    if b"ultralytics" in pickle:
        command = ["yolo", "export", f"model={path}", "format=onnx"]
        return _advice(
            "Ultralytics' PyTorch checkpoint", "With `ultralytics` installed", command, path
        )
    if b"models.yolo" in pickle:
        command = ["python", "export.py", "--weights", str(path.absolute()), "--include", "onnx"]
        return _advice("YOLOv5's PyTorch checkpoint", "In a checkout of YOLOv5", command, path)
    if any(name.endswith("/constants.pkl") for name in members):
        code = _EXPORT.format('torch.jit.load(sys.argv[1], "cpu").eval()', ", dynamo=False")
        kind, where = "a PyTorch checkpoint in TorchScript", "With the extra `torch`"
    elif b"_modules" in pickle and b"_parameters" in pickle:
        model = 'torch.load(sys.argv[1], "cpu", weights_only=False).float().eval()'
        code = _EXPORT.format(model, "")
        kind = "a PyTorch checkpoint of a whole model, which runs code when it is loaded"
        where = "If you trust it: where its class can be imported, and with the extra `torch`"
    elif b"torch" in pickle:
        code = (
            "from MODULE import CLASS; model = CLASS(); "
            'saved = torch.load(sys.argv[1], "cpu", weights_only=True); '
            'keys = ("state_dict", "model_state_dict", "model"); '
            "model.load_state_dict(next((saved[key] for key in keys if key in saved), saved)); "
            + _EXPORT.format("model.eval()", "")
        )
        kind = "a PyTorch checkpoint of weights, without the model's code"
        where = "With the extra `torch`, and your model's own MODULE and CLASS"
    else:
        return "it looks like a PyTorch checkpoint or another archive. Export it to ONNX first."
    command = ["python", "-c", f"import sys, torch; {code}", str(path), str(_onnx(path))]
    return f"{_advice(kind, where, command, path)} {_SHAPE}"


def _advice(kind: str, where: str, command: Sequence[str | Path], path: Path) -> str:
    return f"it is {kind}. {where}, run\n  {shlex.join(map(str, command))}\nand name {_onnx(path)}."


def _onnx(path: Path) -> Path:
    """Never the file itself, which may have been given that suffix."""
    return path.with_suffix(".exported.onnx" if path.suffix == ".onnx" else ".onnx")


def _contents(path: Path) -> tuple[list[str], bytes]:
    if not zipfile.is_zipfile(path):
        with path.open("rb") as file:
            return [], file.read(_LOOKED_AT)
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
            with archive.open(next(name for name in members if name.endswith("/data.pkl"))) as file:
                return members, file.read(_LOOKED_AT)
    except Exception:  # zipfile and each of its codecs have their own.
        return [], b""
