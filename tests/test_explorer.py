"""The explorer, driven in a real JupyterLab on the loopback interface."""

import json
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from helpers import BIN, ROOT
from playwright.sync_api import expect

expect.set_options(timeout=90_000)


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


def test_the_explorer(lab, browser, finished):
    page = browser.new_page(viewport={"width": 1280, "height": 1400})
    page.goto(lab)
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.connectionStatus == 'connected'",
        timeout=90_000,
    )
    page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
    panel = page.locator(".widget-tab-contents")

    def open_tab(name):
        page.locator(".widget-tab-bar .lm-TabBar-tab", has_text=name).click()

    def press(name):
        page.get_by_role("button", name=name, exact=True).last.click()

    # Scrub: at the end, the text is the last batch's, and LTM is no longer empty.
    expect(panel).to_contain_text("Batch 0, fragment 0")
    expect(panel.locator(".js-plotly-plot path.point").first).to_be_visible()  # drawn, so it will hear the slider
    last = len(finished.text) - 1
    readout = panel.locator(".widget-readout").first
    readout.fill(str(last))
    readout.press("Enter")
    expect(panel).to_contain_text(f"Batch {last}, fragment 23, class {finished.first.log['domain_name'].iloc[-1]}")
    expect(panel).to_contain_text(finished.text[-1].replace("\n", " ¶ "))
    page.wait_for_function("document.querySelector('.js-plotly-plot')?.data?.[0]?.y.includes(0)")

    open_tab("Sample")
    press("Write")
    expect(panel.locator(".gltmn-sample")).to_contain_text(finished.classes)

    # New run: it draws as it goes, stops when asked, and a short one joins the list.
    open_tab("New run")
    panel.get_by_label("fragments").fill("600")
    panel.get_by_label("period").fill("1000")
    press("Start")
    expect(panel).to_contain_text(re.compile(r"Batch \d+ of 15000"))
    page.wait_for_function("""() => {
        const [modules, curve] = [...document.querySelectorAll('.js-plotly-plot')].at(-1).data ?? [];
        return modules?.y.includes(0) && curve.y.length > 10;
    }""")
    press("Stop")
    expect(panel).to_contain_text("Stopped")
    assert len(list(Path("reports").glob("words-*/gltmn/checkpoint.safetensors"))) == 1
    panel.get_by_label("fragments").fill("6")
    press("Start")
    expect(panel).to_contain_text("Finished")

    open_tab("Compare")
    expect(panel.locator("select[multiple] option")).to_have_count(2)
    panel.locator("select[multiple]").select_option(index=[0, 1])
    expect(panel.locator("table")).to_contain_text("gltmn (run 2)")
    expect(panel.locator("img")).to_have_count(3)
    page.close()
