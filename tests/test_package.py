import subprocess
import sys
import tomllib
from pathlib import Path

import fastser

ROOT = Path(__file__).parents[1]


def test_importing_fastser_loads_no_dependency():
    script = "import sys, fastser; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    assert not {"numba", "numpy", "pandas", "soundfile", "torch", "triton"} & set(loaded)


def test_every_public_name_resolves():
    assert all(getattr(fastser, name) is not None for name in fastser.__all__)


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = [
        path.parent.relative_to(ROOT)
        for top in ("fastser", "kernels")
        for path in (ROOT / top).rglob("*.py")
    ]
    found = {
        ".".join(["fastser", *folder.parts[folder.parts[0] == "fastser" :]]) for folder in folders
    }
    assert found == set(listed)
