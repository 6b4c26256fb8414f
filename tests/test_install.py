"""The package works away from the checkout, from a wheel and from a git URL."""

import os
import shutil
import subprocess
import sys
from configparser import ConfigParser
from pathlib import Path

import pytest
from helpers import ROOT, TINY, flags


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_command_makes_a_report(source, corpus):
    shutil.copytree(ROOT / "gltmn", "project/gltmn", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("settings.ini", "setup.py", "pyproject.toml", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "project")
    if source == "wheel":
        call(sys.executable, "-m", "build", "--no-isolation", "project")  # by way of the sdist
        (package,) = Path("project/dist").glob("*.whl")
    else:
        git = ("git", "-C", "project", "-c", "user.name=test", "-c", "user.email=test@example.invalid")
        for arguments in (("init",), ("add", "."), ("commit", "--no-gpg-sign", "-m", "Test")):
            call(*git, *arguments)
        package = f"git+{Path('project').resolve().as_uri()}"
    call(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--target",
        "site",
        package,
    )
    shutil.rmtree("project")

    (settings := ConfigParser()).read(ROOT / "settings.ini")
    assert (
        Path(f"site/gltmn-{settings['DEFAULT']['version']}.dist-info").exists() and Path("site/bin/nbdev_test").exists()
    )
    environment = os.environ | {"PYTHONPATH": str(Path("site").resolve())}
    environment["NUMBA_DISABLE_JIT"] = "1"  # spares half a minute of compiling, and tests the models' PyTorch code
    assert call(sys.executable, "-c", "import gltmn; print(gltmn.__file__)", env=environment).startswith(
        environment["PYTHONPATH"]
    )
    assert "Report: run/report.html" in call(
        "site/bin/gltmn",
        "run",
        *flags(**TINY, corpus=corpus, models="gltmn" if source == "wheel" else "lstm", out="run"),
        env=environment,
    )
