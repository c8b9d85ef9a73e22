"""Cached work is used again only while the code that made it is the same."""

import ast
import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from layerline.cluster.load import load_config
from layerline.deploy.ansible.initializer import pack_initializer
from layerline.deploy.wheel import own_files, own_wheel
from layerline.models.cache import code_digest
from support import CHECKOUT

WORK = """
import json, sys
{before}
from layerline.cluster.load import load_config
from layerline.core.store import Store
from layerline.planner.plan import Planning
{after}
made, write_note = [], Store.write_note

def noting(store, key, text):
    fields = json.loads(text)
    kinds = {{"graph": "model", "parts": "slices", "shapes": "trace"}}
    made.extend(kind for field, kind in kinds.items() if field in fields)
    write_note(store, key, text)

Store.write_note = noting
planning = Planning(load_config({{"model": sys.argv[1], "nodes": ["127.0.0.1:1"]}}))
print(json.dumps([made, planning.figures.path.name]))
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory, small_model):
    """The package as a wheel has it, and a cache that the checkout has filled."""
    folder = tmp_path_factory.mktemp("installed")
    with zipfile.ZipFile(own_wheel(folder)) as wheel:
        wheel.extractall(folder)
    (folder / "checkout").mkdir()
    (folder / "checkout" / "layerline").symlink_to(CHECKOUT)
    made, measurements = work(folder / "checkout", folder / "cache", small_model)
    assert made == ["model", "slices", "trace"]
    return folder, measurements


@pytest.fixture
def redone(installed, tmp_path, small_model):
    """What a copy of the package, in `tmp_path`, makes anew."""
    folder, earlier = installed
    for name in ("layerline", "cache"):
        shutil.copytree(folder / name, tmp_path / name)

    def run(**code):
        made, measurements = work(tmp_path, tmp_path / "cache", small_model, **code)
        return made + ["measurements"] * (measurements != earlier)

    return run


def work(parent, cache, model, before="", after=""):
    command = [sys.executable, "-Pc", WORK.format(before=before, after=after), model]
    env = os.environ | {"PYTHONPATH": str(parent), "LAYERLINE_CACHE": str(cache)}
    return json.loads(subprocess.check_output(command, env=env))


def edit(path):
    path.write_text(f"{path.read_text()}\nEDITED = True\n")


def test_a_wheel_reuses_a_checkouts_work_whatever_its_gateway_and_line_ends(redone, tmp_path):
    for name in ("gateway", "cli", "deploy"):
        for path in (tmp_path / "layerline" / name).rglob("*.py"):
            edit(path)
    path = tmp_path / "layerline/models/graph.py"
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert redone() == []


@pytest.mark.parametrize(
    ("module", "expected"),
    [
        ("models/compile/tiles/windows.py", ["slices", "trace", "measurements"]),
        ("core/dtypes.py", ["model", "slices", "trace", "measurements"]),
        pytest.param(
            "planner/measure/trials.py", ["trace", "measurements"], marks=pytest.mark.slow
        ),
    ],
)
def test_an_edit_renews_the_work_that_the_module_takes_part_in(redone, tmp_path, module, expected):
    edit(tmp_path / "layerline" / module)
    assert redone() == expected


@pytest.mark.slow
def test_an_edit_to_the_converters_process_renews_the_model(redone, tmp_path):
    edit(tmp_path / "layerline/models/load/keras/worker.py")  # No module imports it.
    assert "model" in redone()


def test_another_onnx_runtime_renews_everything(redone):
    before = "import layerline, onnxruntime; onnxruntime.__version__ += '.1'"
    assert redone(before=before) == ["model", "slices", "trace", "measurements"]


def test_old_code_that_runs_on_after_an_upgrade_leaves_no_slices_for_the_new(redone, tmp_path):
    path = tmp_path / "layerline/models/compile/cut.py"
    assert redone(after=f"print('EDITED = True', file=open({str(path)!r}, 'a'), flush=True)") == []
    assert "slices" in redone()


@pytest.mark.slow
def test_a_rollouts_model_needs_neither_the_controllers_cache_nor_its_libraries(
    small_model, tmp_path, processes
):
    config = load_config(processes.config({"model": str(small_model), "nodes": ["127.0.0.1:1"]}))
    packed = pack_initializer(config, "host", ["synthetic"], [])
    for name, path in packed.model_files.items():
        shutil.copy(path, tmp_path / name)
    (tmp_path / "layerline").symlink_to(CHECKOUT)
    [model] = tmp_path.glob("*.onnx")
    before = "import onnx; onnx.__version__ += '.1'"
    assert work(tmp_path, tmp_path / "cache", model, before)[0] == ["model", "slices", "trace"]


def test_a_folder_that_has_moved_is_noticed():
    with pytest.raises(FileNotFoundError):
        code_digest("models/gone")


def test_the_package_imports_itself_only_in_the_form_that_is_followed():
    for name in own_files():
        if name.endswith(".py") and not name.startswith("launchers/"):  # They make nothing cached.
            for node in ast.walk(ast.parse((CHECKOUT / name).read_text("utf-8"))):
                if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
                    assert "layerline" not in ast.unparse(node), name
