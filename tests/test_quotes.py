"""Users' text stays theirs: every file that is written is searched for what was planted."""

import base64
import html
import json
import re
import shutil
from itertools import islice
from pathlib import Path

import pandas as pd
import pytest
from helpers import TINY
from matplotlib.text import Text

from gltmn.cli import main
from gltmn.data.builtin import word_lines
from gltmn.documents.quotes import quote_of, quotes_of, set_quote
from gltmn.errors import InputError
from gltmn.experiment import Config, run
from gltmn.report import export
from gltmn.report.page import write_report
from gltmn.runs.folder import Run

# All but the last two are made of public words, so no list of words can stop them.
PLANTED = (
    "margaret.thornton@pelican.org, https://walrus.net/banjo /home/gertrude/zebra "
    r"C:\Users\Felix Hubert\violin.pdf sk-mango-giraffe token=cactus xkqzvwy Tr0ub4dor password: lobster marble"
)
SECRETS = (
    "margaret thornton pelican walrus banjo gertrude zebra felix hubert violin mango giraffe cactus lobster marble"
)
SECRETS = {*SECRETS.split(), "xkqzvwy", "tr0ub4dor"}
WORD = "invoice"
OF_THE_MODEL = ("checkpoint.safetensors", "vocabulary.json")


def found_in(folder):
    """The planted words in any file but the model's own, and in any figure of a page."""
    paths = (path for path in Path(folder).rglob("*") if path.is_file() and path.name not in OF_THE_MODEL)
    text = " ".join(path.read_text(encoding="utf-8", errors="replace") for path in paths)
    text = re.sub(r"data:image/svg\+xml;base64,([^\"]+)", lambda svg: base64.b64decode(svg[1]).decode(), text)
    text = re.sub(r"[\w+/]{1000,}", "", text)
    return {word for word in (*SECRETS, WORD) if word in html.unescape(text).lower()}


@pytest.fixture
def tickets():
    """January's and March's are in Russian. February's are about an invoice, and hold the secrets."""
    lines = [line.strip() for line in islice(word_lines(["ru"])["ru"], 60)]
    english = [line.strip().replace(" ", f" {WORD} ", 1) for line in islice(word_lines(["en"])["en"], 29)]
    english = [f"{line}. It is late, see {PLANTED}" for line in english]
    texts = [*lines[:31], *english, *lines[31:]]
    table = pd.DataFrame({"text": texts, "date": pd.date_range("2024-01-01", periods=len(texts))})
    table.to_csv("tickets.csv", index=False)
    return table


def train(report=False, **changes):
    settings = {"corpus": "tickets.csv", "time_field": "date", "models": "ngram", "device": "cpu", "out": "run"}
    return run(Config(**settings | changes), report=report)


def test_by_default_only_public_words_of_prose_are_written(tickets, monkeypatch):
    train(report=True, models="gltmn-hybrid")
    assert found_in("run") == {WORD}

    drawn = []
    monkeypatch.setattr(export, "save_pdf", lambda figure, _: drawn.extend(t.get_text() for t in figure.findobj(Text)))
    export.export("run", "paper")
    Path("paper/figures.txt").write_text(" ".join(drawn), encoding="utf-8")
    assert found_in("paper") == {WORD}


def test_the_latest_choice_lasts_and_lowering_removes(tickets):
    train(quote="documents", report=True)
    train(retrain="ngram")
    assert found_in("run") == found_in("run/previous") == {*SECRETS, WORD}
    Path("tickets.csv").rename("elsewhere.csv")

    assert main(["report", "run", "--quote", "words"]) == 0
    assert found_in("run") == found_in("run/previous") == {WORD}
    assert main(["report", "run", "--quote", "none", "--out", "copy/report.html"]) == 0
    assert found_in("run") == found_in("copy") == set() and Path("run/report.html").exists()

    Path("elsewhere.csv").rename("tickets.csv")
    train(models="ngram,other=ngram", report=True)
    assert found_in("run") == set() and quote_of(Path("run")) == "none"
    train(quote="words")
    assert found_in("run") == {WORD}


def test_raising_reads_the_corpus_again_only_if_it_is_the_same(tickets, capsys):
    train(quote="none")
    shutil.copytree("run", "other")
    set_quote(Path("run"), "documents")
    assert found_in("run") == {*SECRETS, WORD}
    assert "banjo" in [one["term"] for one in quotes_of(Run("run").first)["trends"][0]["rose"]]

    tickets.drop(index=5).to_csv("tickets.csv", index=False)
    write_report("other", quote="documents")
    assert found_in("other") == set() and "lacks text" in "".join(capsys.readouterr())
    with pytest.raises(InputError, match="quote must be"):
        write_report("other", quote="all")


def test_documents_in_memory_can_be_quoted_afterwards(tickets):
    write_report(train(corpus=tickets), quote="documents")
    assert found_in("run") == {*SECRETS, WORD}


def test_an_interrupted_run_obeys_too(tickets):
    def stop(step):
        raise KeyboardInterrupt

    train(quote="documents")
    with pytest.raises(KeyboardInterrupt):
        run(Config(corpus="tickets.csv", time_field="date", models="b=ngram", out="run", quote="none"), callback=stop)
    assert found_in("run") == set()


def test_a_folder_of_classes_keeps_its_text_only_if_asked():
    settings = TINY | {"corpus": {"a": f"{PLANTED}\n" * 40, "b": f"{WORD} " * 600}, "models": "ngram", "level": "word"}
    settings |= {"lam": 200, "fragments": 2, "out": "run"}
    run(Config(**settings), report=False)
    assert found_in("run") == set()
    run(Config(**settings, quote="documents"), report=False)
    assert {"thornton", WORD} <= found_in("run")
    set_quote(Path("run"), "words")
    assert found_in("run") == set()


def test_a_folder_from_before_the_choice_was_kept_is_cleaned(tickets):
    """It has all the text, and nothing that says so."""
    train()
    Path("run/quote.json").unlink()
    Path("run/text.json").write_text(json.dumps([PLANTED]))
    Path("run/report.html").write_text(PLANTED)
    old = {"words": {"1": ["margaret", WORD]}, "surprising": {"40": {"surprise": 1.0, "text": PLANTED}}}
    Path("run/ngram/quotes.json").write_text(json.dumps(old))
    assert quotes_of(Run("run").first)["words"] == {}
    write_report("run")
    assert found_in("run") == {WORD}


def test_a_built_in_corpus_needs_no_hiding():
    assert len(run(Config(**TINY, languages="en,fr", models="ngram"), report=False).text) == 18


@pytest.mark.parametrize(
    ("again", "corpus_is_gone"),
    [(train, False), (lambda: write_report("run"), True), (lambda: write_report("run", "elsewhere.html"), False)],
)
def test_words_that_earlier_rules_let_through_are_removed(tickets, again, corpus_is_gone, monkeypatch):
    """Release 0.2.0 wrote these files, with a word that replies had quoted."""
    monkeypatch.setattr("gltmn.report.page._page", lambda runs: json.dumps(quotes_of(runs[0].first)))
    train()
    path = Path("run/ngram/quotes.json")
    old = {"quote": "words", "of": json.loads(path.read_text())["of"][:2], "trends": [], "rose": [{"term": "lobster"}]}
    path.write_text(json.dumps(old))
    Path("run/report.html").write_text("Rising words: lobster")
    shutil.copytree(shutil.copytree("run", "copy"), "run/previous/1")
    assert "lobster" in found_in("run/previous") and quotes_of(Run("run").first)["rose"] == []
    if corpus_is_gone:
        Path("tickets.csv").unlink()
    again()
    assert found_in("run") == (set() if corpus_is_gone else {WORD})
