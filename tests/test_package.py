import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import layerline
from layerline.deploy.wheel import own_files
from layerline.errors import MissingExtraError
from support import CHECKOUT

NOT_SHIPPED = {"tests", "benchmarks", "docs", "examples", "build", "dist"}


def test_the_wheel_holds_every_source_and_data_file_under_one_name(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        CHECKOUT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build")
    )
    files = [file.relative_to(source) for file in source.rglob("*") if file.is_file()]
    expected = {
        (Path("layerline") / file).as_posix()
        for file in files
        if file.parts[0] not in NOT_SHIPPED
        and (len(file.parts) > 1 or file.suffix in (".py", ".typed"))
    }
    command = [sys.executable, "-Pm", "build", "--wheel", "--outdir", tmp_path, source]
    subprocess.run(command, check=True, capture_output=True, cwd=tmp_path)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected
    assert {f"layerline/{name}" for name in own_files()} == expected


def test_importing_the_package_loads_no_library():
    code = "import sys, layerline; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-Pc", code], text=True).split()
    assert {"numpy", "grpc", "onnxruntime", "yaml"}.isdisjoint(modules)


@pytest.mark.parametrize("name", layerline.__all__)
def test_each_public_name_exists(name):
    assert getattr(layerline, name).__name__ == name


def test_a_missing_extra_gives_the_command_that_installs_it():
    message = str(MissingExtraError("`sample`", "demo"))
    assert f'{sys.executable} -m pip install "scikit-image' in message
