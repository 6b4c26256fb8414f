"""The package works away from the checkout, from a wheel and from a git URL."""

import os
import re
import shutil
import subprocess
import sys
from configparser import ConfigParser
from pathlib import Path

from helpers import ROOT, TINY, flags


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(package, target):
    """The files that pip installs, with the contents of the package's own."""
    options = ("--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--disable-pip-version-check")
    call(sys.executable, "-m", "pip", "install", *options, "--target", target, package)
    files = [*Path(target).glob("bin/*"), *Path(target).glob("*.dist-info/entry_points.txt")]
    files += filter(Path.is_file, Path(target, "gltmn").rglob("*"))
    return {path.relative_to(target): path.read_bytes() for path in files}


def test_the_installed_command_makes_a_report(corpus):
    shutil.copytree(ROOT / "gltmn", "project/gltmn", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("settings.ini", "setup.py", "pyproject.toml", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "project")
    git = ("git", "-C", "project", "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for arguments in (("init",), ("add", "."), ("commit", "--no-gpg-sign", "-m", "Test")):
        call(*git, *arguments)
    call(sys.executable, "-m", "build", "--no-isolation", "--skip-dependency-check", "project")  # by way of the sdist
    (wheel,) = Path("project/dist").glob("*.whl")
    assert install(wheel, "site") == install(f"git+{Path('project').resolve().as_uri()}", "from-git")
    shutil.rmtree("project")

    (settings := ConfigParser()).read(ROOT / "settings.ini")
    assert Path(f"site/gltmn-{settings['DEFAULT']['version']}.dist-info").exists()
    assert Path("site/bin/nbdev_test").exists()
    site = str(Path("site").resolve())
    # With no JIT, half a minute of compiling is spared, and the models' PyTorch code is tested.
    environment = os.environ | {"PYTHONPATH": site, "NUMBA_DISABLE_JIT": "1"}
    assert call(sys.executable, "-c", "import gltmn; print(gltmn.__file__)", env=environment).startswith(site)
    parameters = flags(**TINY | {"fragments": 2}, corpus=corpus, models="gltmn,lstm", out="run")
    assert re.search(r"Report: \S*run/report.html", call("site/bin/gltmn", "run", *parameters, env=environment))
