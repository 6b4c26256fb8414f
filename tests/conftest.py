import gc
import json
import os
import runpy
import shutil
import tarfile
from pathlib import Path

import pytest
import torch
from helpers import TINY, made_up_text

from gltmn.experiment import Config, run
from gltmn.models.registry import registered

# Models here are tiny, and a second thread only slows them. Child processes must round as this one does.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"
gc.set_threshold(50_000)  # or much of the time goes on searching the libraries' million objects for cycles


@pytest.fixture(autouse=True)
def _work_in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _forget_what_was_registered():
    yield
    registered.clear()


@pytest.fixture
def texts():
    return {"one": made_up_text("abcdé", 1), "two": made_up_text("cdxyč", 2)}


@pytest.fixture
def corpus(texts, tmp_path):
    (folder := tmp_path / "corpus").mkdir()
    for name, text in texts.items():
        (folder / f"{name}.txt").write_text(text, encoding="utf-8")
    return folder


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A run with a report, whose class and folder names are as awkward as names get."""
    names = ["<img src=x onerror=alert(1)>", "$x^$ & </script>", "_日本語 {{7*7}}"]
    texts = {name: made_up_text(letters, 0) for name, letters in zip(names, ("abc<", "def$", "gh&>"), strict=True)}
    out = tmp_path_factory.mktemp("reports") / "<b>run & 'co'"
    return run(Config(**TINY | {"corpus": texts, "fragments": 24, "models": "gltmn,lstm,lstm+cache", "out": out}))


@pytest.fixture(scope="session")
def browser():
    program = os.environ.get("CHROMIUM") or next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH, and CHROMIUM is not set.")
    from playwright.sync_api import sync_playwright

    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=Path(program), args=offline)


@pytest.fixture
def visit(browser):
    context = browser.new_context(offline=True, viewport={"width": 1280, "height": 800})
    problems = []

    def visit(path):
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", problems.append)
        page.on("dialog", problems.append)
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
        page.goto(Path(path).resolve().as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return page

    yield visit
    context.close()
    assert problems == []


@pytest.fixture(scope="module")
def then(request, tmp_path_factory):
    """What a release stored. The test module names its `ARCHIVE`, and the `PROGRAM` that wrote it."""
    with tarfile.open(request.module.ARCHIVE) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("release"), filter="data")
    return folder


@pytest.fixture(scope="module")
def expected(then):
    return json.loads((then / "expected.json").read_text())


@pytest.fixture
def program(request, then):
    shutil.copytree(then / "backbone", "backbone")
    return runpy.run_path(str(request.module.PROGRAM))


@pytest.fixture
def restore(then, expected):
    """Put one stored folder where its command looks for it."""

    def restore(state, name):
        path = Path("reports", expected["folders"][name])
        return shutil.copytree(then / state / path, path)

    return restore
