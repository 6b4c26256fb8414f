"""The report and the explorer on ordered documents."""

import base64
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import made_up_text
from playwright.sync_api import expect

from gltmn.analysis.contexts import adjusted_rand, context_table, delays
from gltmn.analysis.documents import baseline_of
from gltmn.analysis.visits import context_visits, rose_and_faded
from gltmn.data.builtin import word_lines
from gltmn.documents.updates import new_since
from gltmn.documents.updates import sentences as in_sentences
from gltmn.experiment import Config, run
from gltmn.explorer.app import Explorer
from gltmn.extend import Learner, model
from gltmn.report.page import write_report
from gltmn.report.panels import sections
from gltmn.runs.folder import sealed

SMALL = {"hidden": 8, "embedding": 6, "stm": 2, "max_modules": 4, "period": 600, "device": "cpu"}
LABELS = {"abcd": "<img src=x onerror=alert(1)>", "mnop": "=$x^$", "wxyz": "_日本語"}
SECRET = "</td><script>alert('QUIXOTIC #7?')</script>"


class Counting(Learner):
    def __init__(self, spec):
        self.counts = torch.full((spec.vocabulary, spec.vocabulary), 0.03)

    def predict(self, inputs):
        self.inputs, counts = inputs, self.counts[inputs]
        return (counts / counts.sum(2, keepdim=True)).log()

    def learn(self, targets):
        self.counts.index_put_((self.inputs, targets), torch.tensor(1.0), accumulate=True)


class Alphabets(Counting):
    """Its context is the alphabet of the last letter. The second is 3 until batch 20, when it merges into 1."""

    context = 0

    def log_entries(self, batch):
        numbers = dict.fromkeys(b"abcd", 0) | dict.fromkeys(b"mnop", 3 if batch < 20 else 1) | dict.fromkeys(b"wxyz", 2)
        heard = []
        for byte in self.inputs[:, 0].tolist():
            self.context = numbers.get(byte, self.context)
            heard.append(self.context)
        return {"contexts": {"heard": heard, "context": heard[-1]} | ({"merged": [3, 1]} if batch == 20 else {})}


@pytest.fixture
def train():
    model("counting", reads=())(Counting)
    model("alphabets", reads=(), baselines=["counting"])(Alphabets)
    return lambda corpus, **changes: run(
        Config(corpus=corpus, **{"models": "counting,alphabets"} | changes), report=False
    )


@pytest.fixture
def table():
    """Seven visits of 30 documents, a day each, from 1620 on."""
    lines = {letters: iter(made_up_text(letters, 0).splitlines()) for letters in LABELS}
    order = [letters for letters in ("abcd", "mnop", "abcd", "wxyz", "mnop", "abcd", "wxyz") for _ in range(30)]
    table = pd.DataFrame({"text": [next(lines[letters]) for letters in order], "source": [*map(LABELS.get, order)]})
    table.loc[170, "text"] += SECRET
    return table.assign(date=(np.datetime64("1620-11-01") + np.arange(len(table))).astype(str))


def readable(path):
    """The page, with the text of its figures."""
    page = Path(path).read_text(encoding="utf-8")
    return re.sub(r"data:image/svg\+xml;base64,([^\"]+)", lambda svg: base64.b64decode(svg[1]).decode(), page)


def test_with_no_labels_it_shows_what_recurs_and_when(train, table, visit):
    result = train(table, time_field="date")
    visits = context_visits(result["alphabets"])
    assert visits[["first", "visits", "documents"]].to_numpy().tolist() == [
        ["1620-11-01", 3, 90], ["1620-12-01", 2, 60], ["1621-01-30", 2, 60],
    ]  # fmt: skip
    page = visit(write_report(result))
    assert f"({result.table()['bits_per_byte'].min():.3f})" in page.inner_text(".lead")
    assert "found 3 contexts, and the stream returns to all of them" in page.inner_text(".lead")
    assert page.locator("thead th").all_inner_texts()[:2] == ["Model", "Bits a byte"]
    assert not page.locator("img[alt*='matrix products']").count()  # these models only count
    assert page.locator(".listing").last.locator("td:first-child").first.inner_text() == "170"
    text = page.inner_text("body")
    assert "Gain over counting" in text and "paper" not in text and "onfusion" not in text
    assert ">1621<" in readable(result.report)


def test_with_labels_the_delay_runs_from_the_byte_of_the_switch(train, table, visit):
    result = train(table, label_field="source")
    tracker = result["alphabets"]
    assert adjusted_rand(tracker) == 1 and context_table(tracker).index.tolist() == [0, 1, 2]
    assert delays(tracker).tolist() == [2] * 3  # the line break, and the first letter
    page = visit(write_report(result))
    assert page.locator("table").nth(3).locator("thead th").all_inner_texts()[1:] == list(LABELS.values())
    assert "adjusted Rand index is 1.00" in page.inner_text(".lead") and page.locator(".paper").count() == 0
    assert "Recovery after a switch" in page.inner_text("body") and ">=$x^$<" in readable(result.report)


def test_the_delay_on_a_schedule_runs_from_the_token_of_the_switch(train):
    texts = {letters: made_up_text(letters, 0) for letters in LABELS}
    result = train(texts, level="byte", schedule="abcd:1030,wxyz:950,abcd:1090,wxyz:700", rows=1, steps=200)
    assert delays(result["alphabets"]).between(2, 3).all()


def test_the_timeline_can_be_zoomed_and_hovered(train, table, visit):
    page = visit(write_report(train(table, time_field="date")))
    bars, dates = page.locator("[data-chart] .point"), "document.querySelector('[data-chart]').layout.xaxis.range"
    expect(bars).to_have_count(7)
    bars.nth(1).scroll_into_view_if_needed()
    box = bars.nth(1).bounding_box()
    page.mouse.move(box["x"] + 9, y := box["y"] + 9)
    expect(page.locator(".hovertext")).to_contain_text("30 documentsfrom 1620-12-31to 1621-01-29")
    page.mouse.down()
    page.mouse.move(box["x"] + 90, y, steps=3)
    page.mouse.up()
    page.wait_for_function(f"() => {dates}.every(date => date.startsWith('1621-01'))")


@pytest.mark.parametrize(("language", "term"), [("en", "social distancing"), ("zh", "病毒"), ("ja", "ウイルス")])
def test_it_names_what_rose_and_faded(train, language, term):
    """It is in every third document of March. Nothing else changes."""
    days, lines = pd.date_range("2020-01-01", "2020-04-30").repeat(2), word_lines([language])[language]
    gap, texts = " " if language == "en" else "", []
    for n, day in enumerate(days):
        words = next(lines).split()
        texts.append(gap.join([*words[:4], *([term] if day.month == 3 and n % 3 == 0 else []), *words[4:]]))
    result = train(pd.DataFrame({"text": texts, "date": days}), time_field="date", models="counting")
    found = rose_and_faded(result.first)
    assert set(zip(found["period"], found["change"], strict=True)) == {("2020-03", "rose"), ("2020-04", "faded")}
    assert term in found["term"].tolist() and sum(one != term for one in found["term"]) <= 1  # by chance
    assert term in sections(result)["What rose and faded"][0].table["Rose"][0]


def test_a_continued_run_opens_with_what_is_new(train, table):
    table.loc[90:119, "text"] = table.loc[90:119, "text"].str.replace(" ", " volcano ", n=1)
    settings = {"time_field": "date", "out": "run"}
    assert "New since" not in train(table[:90], **settings).summary()
    result = train(table[:180], **settings)
    opening = [line for line in result.summary().strip().splitlines() if not line.startswith("A new story")]
    assert re.search(r"A new story \(volcano.*\), from 1621-01-30 to 1621-02-28: documents 90, 91,", result.summary())
    new = json.loads(json.dumps(new_since(result)))
    assert in_sentences(new) == result.news and new["first"] == {"document": 90, "time": "1621-01-30"}
    assert opening[0] == "New since last time: 90 documents, from 1621-01-30 to 1621-04-29."
    assert re.fullmatch(r"Contexts that began: 2 \(.*volcano.*\)\.", opening[1])
    assert re.fullmatch(r"Contexts that returned: 1( \(.*\))?, 0( \(.*\))?\.", opening[2]) and "volcano" in opening[3]
    assert opening[4].startswith("The most surprising documents: 170 (+") and "QUIXOTIC" not in result.summary()
    assert f'class="lead news">{opening[0]}' in readable(write_report(result))

    assert "New since" not in train(table[:180], **settings).summary()
    assert "volcano" not in readable(write_report(result, quote="none"))


def test_quoted_text_stays_text(train, table, visit):
    assert SECRET in visit(write_report(train(table, quote="documents"))).inner_text("body")


def test_a_stray_document_is_no_visit(train, table):
    """Three kinds of text come once each, and one document of the last comes two months early."""
    table = table.loc[[*range(60), *range(90, 120)]].reset_index(drop=True)
    table.loc[10, "text"] = table.loc[70, "text"]
    result = train(table, time_field="date")
    visits = context_visits(result["alphabets"])
    assert visits[["first", "visits"]].to_numpy().tolist() == [["1620-11-01", 1], ["1620-12-01", 1], ["1621-01-30", 1]]
    assert "returns to none of them" in readable(write_report(result))


@pytest.mark.parametrize(
    ("times", "label_field", "axis"),
    [
        (["2024-01-01"], "source", "bytes read"),
        (["2024-01-01"] * 5, "", "bytes read"),
        (["0001-01-01", "9999-12-31"], "", "5001"),
        (["2024-01-01", "2024-03-01", "2024-06-01"] * 5, "", "Mar"),
        (["2024-01-01T10:00:01Z", "2024-01-01T10:00:09Z"], "", "10:00"),
    ],
)
def test_the_smallest_streams_have_reports(train, times, axis, label_field):
    table = pd.DataFrame({"text": "a", "date": times, "source": "one"})
    page = readable(write_report(train(table, time_field="date", label_field=label_field)))
    assert axis in page and "put every document in one context" in page


@pytest.mark.parametrize(
    ("changes", "sentences"),
    [
        ({"models": "gltmn,lstm+cache"}, ["memory of gltmn", "No model in this run tracks contexts"]),
        ({"models": "independent", "label_field": "source"}, ["The oracle independent", "only one model"]),
        ({"models": "gltmn-recall,ngram", "label_field": "source"}, ["gltmn-recall, against the labels"]),
        ({"models": "ngram", "label_field": "date"}, ["There are 85 labels"]),
    ],
)
def test_any_model_has_a_report_and_can_be_explored(train, table, changes, sentences):
    result = train(table[:85], time_field="date", **SMALL, **changes)
    page = readable(write_report(result))
    assert [sentence for sentence in sentences if sentence not in page] == []

    explorer = Explorer(result.path)
    explorer.scrub.slider.value = explorer.scrub.slider.max
    explorer.sample.button.click()
    explorer.tabs.value = "Compare"
    assert re.search(r"document \d+, time 1621-01-", explorer.scrub.text.value) and not explorer.message.value
    assert "gltmn-sample" in explorer.sample.page.value and "<img" in explorer.compare.page.value


def test_the_baseline_is_the_one_that_was_registered_or_else_the_weakest(train, table):
    models = train(table[:30], models="counting,alphabets,lstm,ngram", **SMALL).models
    assert baseline_of(models) == "counting"
    del models["alphabets"]
    assert baseline_of(models) == "lstm"


def test_documents_and_classes_can_be_compared(train, table, finished):
    page = readable(write_report([train(table), finished], "both.html"))
    assert "not comparable" in page and "the tokens are not bytes" in page and "Run 2: " in page


def test_the_report_of_many_documents_and_contexts_stays_small(train, table):
    """A made-up documents.csv stands in for the training."""
    folder = Path(shutil.copytree(train(table, time_field="date").path, "long"))
    random, count = np.random.default_rng(0), 100_000
    documents = pd.DataFrame({"document": range(count), "bytes": 100, "bits": random.uniform(100, 300, count).round()})
    documents["surprise"] = random.normal(size=count).round(2)
    documents["time"] = (np.datetime64("2020-01-01T00:00:00") + 60 * np.arange(count)).astype(str)
    documents.to_csv(folder / "counting/documents.csv", index=False)
    documents.assign(context=random.zipf(2, count) % 150).to_csv(folder / "alphabets/documents.csv", index=False)
    for path in folder.glob("*/config.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"stream_tokens": 100 * count}))
    for path in Path(folder).glob("*/metrics.json"):
        path.write_text(json.dumps(sealed(json.loads(path.read_text()) | {"checksums": {}})))
    report = write_report(folder)
    assert report.stat().st_size < 4e6 and "the largest 100 of 150 contexts" in readable(report)
