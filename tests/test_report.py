"""The report, in a browser with no network."""

import json
import shutil
import subprocess
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from helpers import BIN, ROOT, TINY, made_up_text, snapshot
from playwright.sync_api import expect

from gltmn.analysis.contexts import delays
from gltmn.cli import main
from gltmn.experiment import Config, run
from gltmn.metrics import PROBE_METRICS
from gltmn.report import compare
from gltmn.report.content import cells
from gltmn.report.export import experiment_of, export, tables
from gltmn.report.page import write_report
from gltmn.runs.folder import Run, sealed


def plays(page, model):
    """The first move can be played, paused, stepped back from the keyboard, and followed."""
    event, player = model.events[0], page.locator(".gltmn-player").first
    frozen, copy = (player.locator(".module").nth(event[name]) for name in ("frozen", "copy"))
    caption, slider = player.locator(".now"), player.get_by_label("Frame")
    slider.fill("0")
    expect(copy).to_have_css("opacity", "0")
    expect(frozen).to_have_css("top", "48px")
    parent = player.locator(".module").nth(event["woken"]).locator("b")  # on which the unseen copy waits
    parent.click(force=True)
    expect(player.locator(".followed")).to_have_text(str(event["woken"]))
    slider.press("ArrowRight")
    while f"module {event['frozen']} consolidated" not in caption.inner_text():
        slider.press("ArrowRight")
    expect(caption).to_contain_text(f"Batch {event['batch'] + 1},")
    expect(frozen).to_have_css("top", "152px")
    expect(copy).to_have_css("opacity", "1")
    expect(copy.locator("b")).to_have_text(str(event["copy"]))
    frozen.locator("i").click()
    expect(player.locator(".followed")).to_have_text(str(event["frozen"]))

    before = slider.input_value()
    player.get_by_role("button", name="Play").press("Enter")
    expect(slider).not_to_have_value(before)
    player.get_by_role("button", name="Pause").click()
    paused = slider.input_value()
    page.wait_for_timeout(1200)
    assert slider.input_value() == paused


def test_the_animation_plays_in_the_report(finished, visit):
    plays(visit(finished.report), finished["gltmn"])


def test_the_animation_survives_nbconvert(finished, browser):
    notebook = ROOT / "nbs/analysis/memory.ipynb"
    subprocess.run([BIN / "papermill", notebook, "memory.ipynb", "-r", "folder", finished.path], check=True)
    subprocess.run([BIN / "jupyter-nbconvert", "--to", "html", "memory.ipynb"], check=True)
    page = browser.new_page(offline=True)
    page.goto(Path("memory.html").resolve().as_uri())
    plays(page, finished["gltmn"])
    page.close()
    assert "gltmn-player" in notebook.read_text(encoding="utf-8")  # the stored output, which the site shows


def test_it_can_be_read_on_a_phone(finished, visit):
    page = visit(finished.report)
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_function("() => [...document.images].every(image => image.complete && image.naturalWidth < 400)")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.evaluate("[...document.images].every(image => image.width >= image.naturalWidth)")  # 8 points or more
    button, slider = (page.locator(f".gltmn-player {name}").bounding_box() for name in ("button", "input"))
    assert button["x"] + button["width"] <= slider["x"]

    table = page.locator(".wide").first
    before = table.locator("tbody th").first.bounding_box()["x"]
    assert table.evaluate("table => (table.scrollLeft = 500, table.scrollLeft)") > 0
    assert table.locator("tbody th").first.bounding_box()["x"] == pytest.approx(before, abs=1)
    assert "Scroll sideways" in table.evaluate("table => getComputedStyle(table, '::before').content")
    page.set_viewport_size({"width": 1000, "height": 800})
    expect(page.locator(".scrolls")).to_have_count(0)


def test_names_stay_text_and_the_numbers_are_the_runs(finished, visit):
    page = visit(finished.report)
    assert page.locator("h1").inner_text() == "<b>run & 'co'"
    assert page.locator("table").nth(2).locator("thead th").all_inner_texts()[1:] == finished.classes
    assert page.locator(".gltmn-player bdi").all_text_contents() == [*finished.classes, "shared, or unused"]
    assert page.locator("img").count() == 8 and page.locator(".nothing").count() == 0
    assert f"{finished.table()['perplexity'].min():.2f}" in page.locator(".lead").inner_text()
    assert "(7.88)" in page.locator("table").first.inner_text() and "from other data" in page.inner_text("body")


@pytest.mark.parametrize(
    ("changes", "sentences"),
    [
        ({"models": "independent"}, ["No model in this run is a mixture"]),
        ({"models": "poe", "max_modules": 1, "stm": 1}, ["only one module", "has a long-term memory"]),
        (
            {"models": "gltmn,gltmn+cache", "lam": 200, "fragments": 2},
            ["too short for a recovery", "too short to cluster", "first memory cycle", "confusion needs"],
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
    differences, results, lead = page.locator("table").first, page.locator("table").nth(1), page.inner_text(".lead")
    assert differences.locator("tr", has_text="level").locator("td").all_inner_texts() == ["level", "char", "word"]
    assert lead.startswith("These runs differ in") and "level (char; word)" in lead
    assert "not comparable" in lead and "(run" not in lead and results.locator("b").count() == 0
    assert "gltmn (run 2)" in results.inner_text() and page.locator(".gltmn-player").count() == 2

    assert main(["report", str(other.path / "gltmn")]) == 2
    assert "give the folder above it" in capsys.readouterr().err


def test_runs_on_one_stream_are_ranked_and_told_apart(corpus):
    settings = TINY | {"corpus": corpus, "models": "lstm"}
    runs = [run(Config(**settings, lr=lr, out=f"{name}/run"), report=False) for name, lr in (("a", 1e-5), ("b", 0.02))]
    assert compare.differences(runs) == {
        "Difference": ["folder", "lr"], "Run 1": ["a/run", "1e-05"], "Run 2": ["b/run", "0.02"]
    }  # fmt: skip
    assert compare.opening(runs) == "These runs differ in lr (1e-05; 0.02)."
    assert "lstm (run 2) has the lowest perplexity" in compare.findings(runs)[0]


def test_a_tie_has_no_winner_and_identical_seeds_have_no_spread():
    settings = {"corpus": ["a cat", "a dog"] * 20, "models": "ngram,same=ngram", "device": "cpu"}
    runs = [run(Config(**settings, seed=seed, out=f"s{seed}"), report=False) for seed in (0, 1)]
    assert compare.findings(runs[:1])[0].startswith("ngram and same tie for the fewest bits a byte")
    assert "and same (run 2) tie for" in compare.findings(runs)[0]
    assert not any(cell.best for cell in cells(runs[0].models, "bits_per_byte"))
    table = dict(tables(experiment_of(runs), "ci"))["results"]
    assert {(cell.spread, cell.best) for column in table.values() for cell in column.values()} == {("", False)}
    assert [cell.ours for cell in cells(runs[0].models, "flops_per_token")] == ["–", "–"]


def test_forgetting_is_ranked_only_on_the_same_probes(corpus):
    settings = TINY | {"corpus": corpus, "models": "lstm", "probe_tokens": 200}
    runs = [
        run(Config(**settings, lr=lr, probe_every=every, out=f"{lr}-{every}"), report=False)
        for lr, every in ((0.1, 600), (1e-4, 600), (1e-4, 1800))
    ]

    def ranked(runs):
        models = compare.labelled_models(runs)
        return {name for name in ("perplexity", *PROBE_METRICS) if any(cell.best for cell in cells(models, name))}

    assert {"perplexity", "forward_transfer"} <= ranked(runs[:2]) and ranked(runs[::2]) == {"perplexity"}
    assert "forgetting and transfer are not comparable" in write_report(runs[::2], "both.html").read_text("utf-8")


def test_with_room_for_one_context_nothing_is_recalled(corpus):
    result = run(Config(**TINY | {"stm": 4, "fragments": 12}, corpus=corpus, models="gltmn-recall"))
    page = result.report.read_text(encoding="utf-8")
    assert delays(result.first).isna().all() and "it recalled" not in page
    assert "gltmn-recall had room for only one context, so recall was impossible" in page


def test_a_stale_report_is_not_named(finished):
    copy = Run(shutil.copytree(finished.path, "copy"))
    assert f"Report: {copy.report.resolve()}" in copy.summary()
    (copy["lstm"].path / "metrics.json").touch()
    assert "Report:" not in copy.summary() and "out of date" in copy.summary()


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
    (folder / "metrics.json").write_text(json.dumps(sealed(finished["gltmn"].metrics | {"checksums": {}})))
    report = write_report("long")
    assert report.stat().st_size < 5e6
    page = visit(report)
    film = json.loads(page.locator(".gltmn-player").get_attribute("data-film"))
    assert {event["batch"] + 1 for event in files["events"][:-1]} <= {frame[0] for frame in film["frames"]}

    page.set_viewport_size({"width": 390, "height": 800})
    page.add_style_tag(content="* { transition: none !important }")
    page.get_by_label("Frame").press("End")
    numbers = [one.bounding_box() for one in page.locator(".module b").all()]
    assert len(numbers) == 30 and all(0 < box["x"] < 390 - box["width"] for box in numbers)
    assert not any(abs(a["x"] - b["x"]) < 24 and abs(a["y"] - b["y"]) < 24 for a, b in combinations(numbers, 2))


def test_a_run_on_examples_has_a_report_and_an_export():
    digits = {"corpus": "digits", "lam": 100, "fragments": 10, "models": "network,gltmn-recall", "device": "cpu"}
    runs = [run(Config(**digits, seed=seed, out=f"s{seed}"), report=not seed) for seed in (0, 1)]
    page, best = runs[0].report.read_text(encoding="utf-8"), runs[0].table()["accuracy"]
    assert f"{best.idxmax()} has the highest accuracy ({best.max():.3f})" in page and "1,000 examples" in page
    assert "Accuracy along the stream" in page and "Adjusted Rand index" in page and "the paper's figures" not in page
    assert list(dict(tables(experiment_of(runs), "ci"))["results"])[0] == "Accuracy"

    Path("table.csv").write_text("x,kind\n" + "".join(f"{n % 7},{'ab'[n % 7 > 2]}\n" for n in range(300)))
    table = run(Config(corpus="table.csv", target_field="kind", models="network,last-label", device="cpu"))
    assert "300 examples of the corpus table.csv, with 2 values of kind" in table.report.read_text(encoding="utf-8")
    assert {"results.tex", "accuracy.pdf"} <= {path.name for path in export(table, "paper")}


def test_a_long_class_name_leaves_room_for_its_figures_on_a_phone(visit):
    texts = {"parliament_proceedings_english_2019_cleaned": made_up_text("abc", 0), "b": made_up_text("xyz", 0)}
    page = visit(run(Config(**TINY, corpus=texts, models="ngram,plastic")).report)
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.locator("th", has_text="parliament").first.bounding_box()["width"] < 180
    text = page.inner_text("body")  # neither is in the paper's table, and only one has FLOPs
    assert "In brackets" not in text and "against the matrix products" not in text
