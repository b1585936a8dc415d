"""Installed outside the checkout, it makes a release with its own dependencies alone."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.external
def test_a_wheel_built_from_the_git_url_releases_the_demo(tmp_path):
    def run(*command):
        return subprocess.run(
            command, cwd=tmp_path, check=True, capture_output=True, text=True
        ).stdout

    run(sys.executable, "-m", "venv", "env")
    pip = [tmp_path / "env/bin/python", "-m", "pip"]
    run(*pip, "wheel", "--no-deps", f"git+{ROOT.as_uri()}")
    run(*pip, "install", "--no-compile", *tmp_path.glob("synthgate-*.whl"))
    assert "Verified" in run(tmp_path / "env/bin/synthgate", "demo", "-o", "demo")
    installed = run(*pip, "list", "--format=freeze").lower()
    assert not any(name in installed for name in ("torch", "tensorflow", "jax", "pandas"))
