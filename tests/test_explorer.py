"""The explorer, driven in a real JupyterLab on the loopback interface."""

import json
import os
import re
import shutil
import subprocess
import threading
import time
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import nbformat
import pytest
import torch
from helpers import BIN, ROOT, TINY, made_up_text
from playwright.sync_api import expect

from gltmn.analysis.visits import context_visits
from gltmn.data.builtin import word_lines
from gltmn.data.stream import make_stream
from gltmn.experiment import Config, run
from gltmn.explorer.app import Explorer
from gltmn.extend import Learner, model
from gltmn.notebook import reports_folder
from gltmn.runs.folder import Run

expect.set_options(timeout=60_000)
FROZEN = '.module[style*="--shelf:1"] i:visible'
FITS = """[...document.querySelectorAll(".jp-OutputArea :is(button, select, img)")].every(
    one => one.getBoundingClientRect().right <= innerWidth)"""


@pytest.fixture
def awkward():
    """A run whose class and folder names are markup and mathematics, with its corpus still there."""
    Path("texts").mkdir()
    for name, letters in {"<img src=x onerror=alert(1)>": "abc<", "$x^$ & _日本語 {{7*7}}": "def$"}.items():
        Path("texts", f"{name}.txt").write_text(made_up_text(letters, 0), encoding="utf-8")
    return run(Config(**TINY, corpus="texts", models="gltmn", out="reports/<b>run & 'co'"), report=False)


@pytest.fixture
def lab(tmp_path):
    Path("settings.ini").touch(), Path("nbs").mkdir()
    shutil.copy(ROOT / "nbs/explore.ipynb", "nbs")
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
        yield f"http://127.0.0.1:{about['port']}/lab/tree/nbs/explore.ipynb?token={about['token']}"
    finally:
        server.terminate()
        server.wait()


def wait_for_kernel(page):
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.connectionStatus == 'connected'",
        timeout=90_000,
    )


def test_the_explorer(lab, browser, awkward):
    page = browser.new_page(viewport={"width": 1000, "height": 1400})
    page.goto(lab)
    wait_for_kernel(page)
    page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
    panel = page.locator(".gltmn-panel")

    def press(name):
        page.locator(".jp-OutputArea").get_by_role("button", name=name).last.click()

    # Scrub: at the end, the text is the last batch's, and LTM is no longer empty.
    expect(panel).to_contain_text("Batch 0, fragment 0")
    expect(panel.locator(".module i").first).to_be_visible()
    stream = make_stream(Config(**TINY, corpus="texts"))
    last, readout = len(stream) - 1, panel.locator(".widget-readout").first
    readout.fill(str(last))
    readout.press("Enter")
    expect(panel).to_contain_text(f"Batch {last}, fragment 5, class {awkward.first.log['domain_name'].iloc[-1]}")
    expect(panel).to_contain_text(stream.vocabulary.decode(stream[last].targets[:, 0].tolist()).replace("\n", " ¶ "))
    expect(panel.locator(FROZEN)).to_have_count(2)

    # After a reload the pictures come back, and everything below still answers.
    page.evaluate("jupyterapp.commands.execute('docmanager:save')")
    page.reload()
    expect(panel).to_contain_text(f"Batch {last}, fragment 5")
    expect(panel.locator('.module[style*="--shelf:1"]').first).to_be_attached()

    press("Sample")
    press("Write")
    expect(panel.locator(".gltmn-sample")).to_contain_text(awkward.classes)

    # New run: it draws as it goes, stops when asked, and a short one joins the list and is chosen.
    press("New run")
    for name, value in {"languages": "en,cs", "lam": "1000", "fragments": "600", "period": "400"}.items():
        panel.get_by_label(name).fill(value)
    page.get_by_role("button", name="Start", exact=True).dblclick()
    expect(panel).to_contain_text(re.compile(r"Batch \d+ of 3000"))
    expect(panel.locator(FROZEN).first).to_be_visible()
    press("Stop")
    expect(panel).to_contain_text("Stopped")
    assert len(list(Path("reports").glob("words-*/gltmn/checkpoint.safetensors"))) == 1
    panel.get_by_label("fragments").fill("6")
    press("Start")
    expect(panel).to_contain_text("Finished: reports/words-")

    press("Compare")
    expect(panel.locator("select[multiple] option:checked")).to_have_text([re.compile("^reports/words-")])
    panel.locator("select[multiple]").select_option(index=[0, 1])
    expect(panel.locator("table").last).to_contain_text("gltmn (run 2)")
    expect(panel).to_contain_text("not comparable")
    expect(panel.locator("h4")).to_have_count(4)
    expect(panel.locator("img").last).to_be_visible()
    expect(panel.locator("h4").last).to_have_text("Loss along the stream, run 2")

    # On a phone, no control is cut off.
    page.evaluate("jupyterapp.commands.execute('application:toggle-left-area')")
    page.set_viewport_size({"width": 390, "height": 1400})
    page.wait_for_function(FITS)
    page.close()


def test_refresh_shows_what_is_there_now(corpus):
    first, second = (Config(**TINY, corpus=corpus, models="lstm", out=f"reports/{name}") for name in "ab")
    run(first, report=False), run(second, report=False)
    explorer = Explorer()
    explorer.runs.value = Path("reports/a")
    run(replace(first, models="gltmn"), report=False)
    shutil.rmtree("reports/b")
    assert "corpus is gone" not in explorer.scrub.text.value and not Path("reports/a/text.json").exists()
    (corpus / "one.txt").write_text(made_up_text("other", 0))
    explorer.refresh()
    assert [path for _, path in explorer.runs.options] == [Path("reports/a")]
    assert (explorer.models.options, explorer.models.value) == (("gltmn", "lstm"), "lstm")

    explorer.models.value = "gltmn"
    assert "corpus is gone or has changed" in explorer.scrub.text.value and "STM" in explorer.scrub.figures.value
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


def test_compare_follows_the_chosen_run_and_contexts_have_a_tab(corpus):
    run(Config(**TINY, corpus=corpus, models="lstm", out="reports/classes"), report=False)
    lines = word_lines(["en", "ru"])
    turns = [("en", " volcano "), ("ru", " вулкан ")] * 2
    documents = [line.replace(" ", subject, 1) for language, subject in turns for line in islice(lines[language], 80)]
    found = run(Config(corpus=documents, models="ngram,gltmn-hybrid", hidden=8, out="reports/documents"), report=False)
    explorer = Explorer()
    explorer.tabs.value = "Contexts"
    table = context_visits(found["gltmn-hybrid"])
    assert explorer.models.value == "ngram" and len(table) == 2 and "Visits" in explorer.contexts.value
    assert all(words[0] in explorer.contexts.value for words in table["words"])

    explorer.runs.value = Path("reports/classes")
    assert "No model in this run tracks contexts" in explorer.contexts.value
    explorer.tabs.value = "Compare"
    assert "lstm" in explorer.compare.page.value and "ngram" not in explorer.compare.page.value
    explorer.runs.value = Path("reports/documents")
    assert "ngram" in explorer.compare.page.value


def test_the_tours_model_can_be_edited_and_its_run_is_in_the_explorer(corpus, monkeypatch):
    Path("settings.ini").touch(), Path("nbs").mkdir()
    monkeypatch.chdir("nbs")
    monkeypatch.setattr("gltmn.notebook.in_live_notebook", lambda: True)
    monkeypatch.setattr("gltmn.notebook.sized", lambda **given: Config(**given | TINY, corpus=corpus))
    monkeypatch.setattr("gltmn.experiment.run", partial(run, report=False))
    cells = [cell.source for cell in nbformat.read(ROOT / "nbs/index.ipynb", 4).cells if cell.cell_type == "code"]
    (learner,), (training,) = ([cell for cell in cells if code in cell] for code in ("class Fading", "mine = run("))
    names, results = {"__name__": "__main__"}, []
    exec("\n".join([*(cell for cell in cells if cell.startswith(("from ", "import "))), cells[1]]), names)
    for code in (learner, learner.replace("+ 0.03", "+ 1.0")):
        exec(f"{code}\n{training.partition('assert')[0]}", names)
        results.append(names["mine"].table()["perplexity"])
    assert (results[0] != results[1]).to_dict() == {"gltmn": False, "fading": True, "leaky": True}

    monkeypatch.chdir(corpus.parent / "nbs")
    assert "leaky" in Explorer(reports_folder()).models.options


@pytest.mark.parametrize(
    "controls",
    [{"corpus": "table.csv", "target_field": "y"}, {"corpus": "digits", "lam": "100", "fragments": "10"}],
    ids=["table", "digits"],
)
def test_examples_can_be_trained_and_explored(controls):
    Path("table.csv").write_text("x,y\n" + "".join(f"{n % 7},{'ab'[n % 3 == 0]}\n" for n in range(200)))
    live = train_live(**controls, models="gltmn-recall", hidden="8")
    assert "Finished" in live.status.value and "last-label" in live.controls["models"].options
    explorer = Explorer()
    explorer.sample.button.click()
    assert (
        re.search(r"Batch 0, .*accuracy 0\.", explorer.scrub.text.value) and "corpus" not in explorer.scrub.text.value
    )
    assert "writes no text" in explorer.sample.page.value
    for tab in ("Contexts", "Compare"):
        explorer.tabs.value = tab
    assert "Accuracy" in explorer.compare.page.value and "<img" in explorer.compare.page.value
    assert "Traceback" not in explorer.contexts.value + explorer.compare.page.value + explorer.message.value
