"""Builds the Python package, installs it in an environment of its own, and runs `tests/python` there."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(folder, *command):
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=3000)
    assert result.returncode == 0, result.stdout[-20_000:] + result.stderr[-5_000:]


def test_the_installed_wheel(tmp_path):
    programs = Path(os.environ["INTEROP_PACKAGE"]) / "bin"
    # With these features it shares the build of the other tests.
    options = ["--profile", "dev", "--all-features", "--compatibility", "linux", "--compression-method", "stored"]
    run(ROOT, programs / "maturin", "build", *options, "--interpreter", programs / "python", "--out", tmp_path)
    [wheel] = tmp_path.glob("nunatak-*-abi3-*.whl")
    run(tmp_path, programs / "pip", "install", "--no-deps", "--force-reinstall", wheel)
    wheel.unlink()
    run(tmp_path, programs / "pytest", "-q", "--basetemp", tmp_path / "cases", ROOT / "tests/python/package.py")
