import shutil
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest

import fastser

ROOT = Path(__file__).parents[1]


def test_importing_fastser_loads_no_dependency():
    script = "import sys, fastser; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    assert not {"numba", "numpy", "pandas", "soundfile", "torch", "triton"} & set(loaded)


def test_every_public_name_resolves():
    assert all(getattr(fastser, name) is not None for name in fastser.__all__)


def test_the_wheel_holds_every_file_of_the_package_and_nothing_else(tmp_path):
    """It is built from the sdist, and so checks that too."""
    tree = tmp_path / "tree"
    for folder in ("fastser", "kernels"):
        litter = shutil.ignore_patterns("__pycache__", ".*")
        shutil.copytree(ROOT / folder, tree / folder, symlinks=True, ignore=litter)
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, tree)
    expected = {
        f"{name}/{file.relative_to(tree / folder).as_posix()}"
        for folder, name in [("fastser", "fastser"), ("kernels", "fastser/kernels")]
        for file in (tree / folder).rglob("*.*")
    }
    command = [sys.executable, "-m", "build", "--no-isolation", tree]
    subprocess.run(command, cwd=tmp_path, check=True)
    [wheel] = tree.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


def test_the_checkout_does_not_hide_hugging_faces_kernels():
    try:
        installed = metadata.distribution("kernels").locate_file("kernels/__init__.py")
    except metadata.PackageNotFoundError:
        pytest.skip("needs Hugging Face's kernels")
    script = "import kernels; print(kernels.__file__)"
    found = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert Path(found.strip()).samefile(installed)
