"""The report, in a browser with no network."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, snapshot

from gltmn.cli import main
from gltmn.experiment import Config, run
from gltmn.report.page import write_report


def test_pressing_play_moves_a_module_to_the_other_shelf(finished, visit):
    page = visit(finished.report)
    frozen = finished["gltmn"].events[0]["frozen"]
    plot = page.locator(".plotly-graph-div")
    plot.scroll_into_view_if_needed()
    disc = plot.locator(".scatterlayer .trace").first.locator("path.point").nth(frozen)
    shelves = {name: plot.locator(".ytick", has_text=name).bounding_box()["y"] for name in ("STM", "LTM")}

    def shelf():
        return min(shelves, key=lambda name: abs(shelves[name] - disc.bounding_box()["y"]))

    assert shelf() == "STM"
    plot.locator(".updatemenu-button", has_text="Play").click()
    for _ in range(200):
        if shelf() == "LTM":
            break
        page.wait_for_timeout(50)
    assert shelf() == "LTM"
    assert plot.locator(".subplot.x2y2 path.js-line").count() == 2  # the cursor and the loss curve are still drawn

    plot.locator(".updatemenu-button", has_text="Pause").click()
    page.wait_for_timeout(1000)
    paused = plot.evaluate("plot => plot.layout.sliders[0].active")
    page.wait_for_timeout(1000)
    assert plot.evaluate("plot => plot.layout.sliders[0].active") == paused > 0


def test_names_stay_text_and_the_numbers_are_the_runs(finished, visit):
    page = visit(finished.report)
    assert page.locator("h1").inner_text() == "<b>run & 'co'"
    assert page.locator("table").nth(1).locator("thead th").all_inner_texts()[1:] == finished.classes
    assert page.locator(".legendtext").all_text_contents()[0] == "$x^$ & </script>"
    assert page.locator("img").count() == 7 and page.locator(".nothing").count() == 0
    assert f"{finished.table()['perplexity'].min():.2f}" in page.locator(".lead").inner_text()
    assert "(7.88)" in page.locator("table").first.inner_text() and "from other data" in page.inner_text("body")


@pytest.mark.parametrize(
    ("changes", "sentences"),
    [
        ({"models": "independent"}, ["No model in this run is a mixture"]),
        ({"models": "poe", "max_modules": 1, "stm": 1}, ["only one module", "has a long-term memory"]),
        (
            {"models": "gltmn,gltmn+cache", "lam": 200, "fragments": 2},
            ["too short for a recovery", "too short to cluster", "first memory cycle"],
        ),
    ],
)
def test_a_figure_that_cannot_be_drawn_becomes_a_sentence(changes, sentences, corpus, visit):
    text = visit(run(Config(**TINY | changes, corpus=corpus)).report).inner_text("body")
    assert [sentence for sentence in sentences if sentence not in text] == []


@pytest.mark.parametrize(
    ("changes", "sentences"),
    [
        ({"level": "byte"}, ["fewest bits a byte", "3,600 bytes of the corpus", "Confusion by class"]),
        ({"blur": 300}, ["blurred over up to 300 tokens"]),
        ({"schedule": "one:1050"}, ["1,050 characters", "1 class on the schedule one:1050", "has no switch"]),
        ({"schedule": "one:700,two:30,one:700"}, ["this class never makes up most of a batch"]),
    ],
)
def test_a_stream_unlike_the_papers_is_described_and_not_compared_with_it(changes, sentences, corpus):
    result = run(Config(**TINY | changes, corpus=corpus, models="gltmn,gltmn-recall"))
    page = result.report.read_text(encoding="utf-8")
    assert [sentence for sentence in sentences if sentence not in page] == []
    assert 'class="paper"' not in page and "the paper's figures" not in page


def test_runs_are_compared_without_being_touched(finished, corpus, visit, capsys):
    other = run(Config(**TINY, corpus=corpus, models="gltmn", level="word"), report=False)
    before = snapshot(finished.path) | snapshot(other.path)
    assert main(["report", str(finished.path), str(other.path), "--out", "both.html"]) == 0
    assert snapshot(finished.path) | snapshot(other.path) == before
    page = visit("both.html")
    assert "gltmn (run 2)" in page.locator("table").first.inner_text() and page.locator(".js-plotly-plot").count() == 2
    assert Path("both.html").stat().st_size < 7e6  # plotly.js is there once

    assert main(["report", str(other.path / "gltmn")]) == 2
    assert "give the folder above it" in capsys.readouterr().err


def test_the_report_of_ten_million_tokens_stays_small(finished, visit):
    """A made-up log of that length stands in for the training: 1000 fragments, 1000 cycles and 30 modules."""
    folder, random = Path(shutil.copytree(finished["gltmn"].path, "long/gltmn")), np.random.default_rng(0)
    (folder / "config.json").write_text(json.dumps(finished["gltmn"].config | {"stm": 20}))
    stm, ltm, files = list(range(20)), [], {"losses": [], "weights": [], "events": []}
    for fragment in range(1000):
        label = fragment % 3
        files["losses"] += [
            {"loss": loss, "domain": label, "domain_name": finished.classes[label], "sequence": fragment}
            for loss in random.uniform(1, 3, 50)
        ]
        files["weights"] += random.normal(size=(50, len(stm + ltm))).round(4).tolist()
        frozen, copy = stm.pop(0), 20 + fragment if fragment < 10 else None
        woken = frozen if copy else ltm.pop(0)
        stm, ltm = [*stm, copy or woken], [*ltm, frozen]
        files["events"].append({"batch": 50 * fragment + 49, "frozen": frozen, "woken": woken, "copy": copy})
    for name, rows in files.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    report = write_report("long")
    assert report.stat().st_size < 8e6
    assert visit(report).locator(".js-plotly-plot").count() == 1
