"""The explorer, driven in a real JupyterLab on the loopback interface."""

import json
import os
import re
import shutil
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
from helpers import BIN, ROOT, TINY
from playwright.sync_api import expect

from gltmn.experiment import Config, run
from gltmn.explorer.app import Explorer
from gltmn.extend import Learner, model
from gltmn.runs.folder import Run

expect.set_options(timeout=90_000)
FROZEN = '.module[style*="--shelf:1"] i:visible'


@pytest.fixture
def lab(finished, tmp_path):
    shutil.copy(ROOT / "nbs/explore.ipynb", ".")
    shutil.copytree(finished.path, Path("reports", finished.name))
    folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    options = [
        "--no-browser",
        "--ip=127.0.0.1",
        "--port=0",
        "--expose-app-in-browser",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
        *["--allow-root"] * (os.geteuid() == 0),
    ]
    server = subprocess.Popen(
        [BIN / "jupyter-lab", *options], env=os.environ | dict.fromkeys(folders, str(tmp_path / ".jupyter"))
    )
    try:
        while not (found := list(Path(".jupyter").glob("jpserver-*-open.html"))):
            assert server.poll() is None
            time.sleep(0.1)
        about = json.loads(Path(str(found[0]).replace("-open.html", ".json")).read_text())
        yield f"http://127.0.0.1:{about['port']}/lab/tree/explore.ipynb?token={about['token']}"
    finally:
        server.terminate()
        server.wait()


def wait_for_kernel(page):
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.connectionStatus == 'connected'",
        timeout=90_000,
    )


def test_the_explorer(lab, browser, finished):
    page = browser.new_page(viewport={"width": 1280, "height": 1400})
    page.goto(lab)
    wait_for_kernel(page)
    throttle = partial(page.context.new_cdp_session(page).send, "Emulation.setCPUThrottlingRate")
    throttle({"rate": 4})
    page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
    panel = page.locator(".widget-tab-contents")

    def open_tab(name):
        page.locator(".widget-tab-bar .lm-TabBar-tab", has_text=name).click()

    def press(name):
        page.get_by_role("button", name=name, exact=True).last.click()

    # Scrub: at the end, the text is the last batch's, and LTM is no longer empty.
    expect(panel).to_contain_text("Batch 0, fragment 0")
    expect(panel.locator(".module i").first).to_be_visible()
    last = len(finished.text) - 1
    readout = panel.locator(".widget-readout").first
    readout.fill(str(last))
    readout.press("Enter")
    expect(panel).to_contain_text(f"Batch {last}, fragment 23, class {finished.first.log['domain_name'].iloc[-1]}")
    expect(panel).to_contain_text(finished.text[-1].replace("\n", " ¶ "))
    expect(panel.locator(FROZEN)).to_have_count(2)
    throttle({"rate": 1})

    open_tab("Sample")
    press("Write")
    expect(panel.locator(".gltmn-sample")).to_contain_text(finished.classes)

    # New run: it draws as it goes, stops when asked, and a short one joins the list.
    open_tab("New run")
    panel.get_by_label("fragments").fill("600")
    panel.get_by_label("period").fill("1000")
    page.get_by_role("button", name="Start", exact=True).dblclick()
    expect(panel).to_contain_text(re.compile(r"Batch \d+ of 15000"))
    expect(panel.locator(FROZEN).first).to_be_visible()
    press("Stop")
    expect(panel).to_contain_text("Stopped")
    assert len(list(Path("reports").glob("words-*/gltmn/checkpoint.safetensors"))) == 1
    panel.get_by_label("fragments").fill("6")
    press("Start")
    expect(panel).to_contain_text("Finished")

    open_tab("Compare")
    expect(panel.locator("select[multiple] option")).to_have_count(2)
    panel.locator("select[multiple]").select_option(index=[0, 1])
    expect(panel.locator("table").last).to_contain_text("gltmn (run 2)")
    expect(panel).to_contain_text("not comparable")
    expect(panel.locator("img")).to_have_count(4)
    expect(panel.locator("h4").last).to_have_text("Loss along the stream, run 2")

    # The pictures come back after a reload. On a busy machine JupyterLab may itself give up on restoring widgets.
    open_tab("Scrub")
    page.evaluate("jupyterapp.commands.execute('docmanager:save')")
    expect(page.get_by_text("Saving completed")).to_be_visible()
    for _ in range(4):
        page.reload()
        with suppress(AssertionError):
            expect(panel).to_contain_text(f"Batch {last}, fragment 23", timeout=30_000)
            break
    expect(panel.locator('.module[style*="--shelf:1"]').first).to_be_attached()
    page.close()


def test_refresh_shows_what_is_there_now(corpus):
    first, second = (Config(**TINY, corpus=corpus, models="lstm", out=f"reports/{name}") for name in "ab")
    run(first, report=False), run(second, report=False)
    explorer = Explorer()
    explorer.runs.value = Path("reports/a")
    run(replace(first, models="gltmn"), report=False)
    shutil.rmtree("reports/b")
    Path("reports/a/text.json").unlink()
    explorer.refresh()
    assert [path for _, path in explorer.runs.options] == [Path("reports/a")]
    assert (explorer.models.options, explorer.models.value) == (("gltmn", "lstm"), "lstm")

    explorer.models.value = "gltmn"
    assert "no text.json" in explorer.scrub.text.value and "STM" in explorer.scrub.figures.value
    assert explorer.sample.model.name == "gltmn"

    Path("reports/a/lstm/losses.jsonl").write_text("")
    explorer.refresh()
    assert "losses.jsonl" in explorer.message.value and not explorer.scrub.figures.value and not explorer.sample.model


def test_a_new_explorer_can_stop_the_run_and_the_curve_resumes_whole(corpus):
    live, drawn = Explorer().live, threading.Event()
    for name, value in {"corpus": str(corpus), "lam": "1000", "fragments": "20", "hidden": "8"}.items():
        live.controls[name].value = value

    def wait_for_stop(_):
        drawn.set()
        live.stopping.wait()

    live.figure.observe(wait_for_stop, "value")
    live.start.click()
    thread = live.thread
    live.start.click()
    assert drawn.wait(60) and live.thread is thread
    again = Explorer()  # the cell is run again
    again.live.stop.click()
    thread.join()
    assert "Stopped" in again.live.status.value

    live.figure.unobserve(wait_for_stop, "value")
    live.start.click()
    live.thread.join()
    points = re.search('points="(.*?)"', live.figure.value)[1].split()
    assert len(points) == 100 and points[0].startswith("0,") and again.models.value == "gltmn"


def test_a_path_that_the_command_printed_opens_from_a_notebook(finished, monkeypatch):
    shutil.copytree(finished.path, "reports/mine")
    Path("settings.ini").touch(), Path("nbs").mkdir()
    monkeypatch.chdir("nbs")
    for printed in ("reports/mine", "reports/mine/report.html"):
        assert Run(printed).classes == finished.classes and Explorer(printed).models.value == "gltmn"


def train_live(**controls):
    live = Explorer().live
    for name, value in controls.items():
        live.controls[name].value = value
    live.start.click()
    live.thread.join()
    return live


def test_a_live_run_shows_its_notes_its_warnings_and_its_crash():
    @model("fragile", reads=())
    class Fragile(Learner):
        def __init__(self, spec):
            self.vocabulary, self.batches = spec.vocabulary, 0

        def predict(self, inputs):
            return torch.zeros(*inputs.shape, self.vocabulary).log_softmax(2)

        def learn(self, targets):
            self.batches += 1
            if self.batches == 8:
                raise KeyError("<lost>")

    Path("notes.jsonl").write_text('{"text": ""}\n' + '{"text": "a note of some length"}\n' * 100)
    live = train_live(corpus="notes.jsonl", models="fragile", hidden="9")
    assert "KeyError" in live.status.value and "&lt;lost&gt;" in live.status.value and "in learn" in live.status.value
    assert not live.start.disabled and "Documents: 100" in live.notes.value and "null or empty: 1" in live.notes.value
    assert "hidden has no effect" in live.notes.value and "cannot resume" in live.notes.value
    assert "period" not in live.notes.value and "data_dir" not in live.notes.value
