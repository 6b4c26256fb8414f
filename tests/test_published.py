"""The docs' tables are those of reports/published/, and the command that measures them builds its data."""

import json
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pandas as pd
import pytest
from helpers import ROOT, serving

sys.path.append(str(ROOT))

from scripts.figures import __main__ as command  # noqa: E402
from scripts.figures import data, lab, pages, sources  # noqa: E402


@pytest.fixture
def host(tmp_path):
    """A stand-in for GitHub, with a few lines of each WMT set. A line's number is the same in every language."""
    for code, pattern in sources.LANGUAGES.items():
        for number, name in enumerate(sources._test_sets(2014)):
            file = tmp_path / "served" / sources.WMT / pattern.format(name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes("".join(f"{code} {5 * number + line} &amp;  more\x85\n" for line in range(5)).encode())
    with serving(partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")) as server:
        yield f"http://127.0.0.1:{server.server_port}"


@pytest.fixture
def made(tmp_path, host):
    return data.Data(tmp_path / "benchmarks", sources.Sources(tmp_path / "downloads", host), tmp_path / "fashion")


def test_the_docs_tables_are_the_published_results():
    assert not [page.name for page, text in pages.pages() if text != page.read_text()], "Run the figures with --pages"
    shown = {found[2] for _, text in pages.pages() for found in pages.MARKED.finditer(text)}
    assert shown == set(pages.TABLES)


def test_every_published_result_names_its_experiment_commit_and_processor():
    results = list(lab.PUBLISHED.glob("*.csv"))
    assert len(results) > 10
    for result in results:
        about = json.loads(result.with_suffix(".json").read_text())
        assert result.stem in lab.EXPERIMENTS and about["processor"]
        assert "edited" not in about["commit"], f"{result.name} is from code that was never committed"


def test_the_languages_start_on_different_sentences_and_are_cleaned(made):
    lines = {file.stem: file.read_text().splitlines() for file in made.news().iterdir()}
    assert {code: len(text) for code, text in lines.items()} == {"cs": 40, "de": 40, "en": 40, "es": 35, "fr": 40}
    assert len({line.split()[1] for text in lines.values() for line in text[:7]}) == 35
    assert all(line.endswith(" & more…") for line in lines["de"])


def test_sources_take_turns_and_go_on_where_they_stopped():
    stream = data.in_turns("a:2 b:1 a:1", lambda source: [f"{source}{n}" for n in range(9)])
    assert stream == [("a", "a0"), ("a", "a1"), ("b", "b0"), ("a", "a2")]


def test_sentences_are_tokenised_and_a_title_or_a_short_word_ends_none():
    found = sources.sentences("“Mrs. Smith's well-known”--he paid 1,000.5 for tea. It didn’t\nlast. So be it. No.")
    first = '" Mrs . Smith \'s well-known " - he paid 1,000.5 for tea .'
    assert found == [first, "It didn 't last .", "So be it . No ."]


def test_a_generated_table_is_the_one_that_was_measured(made):
    rows = made.table("sine")
    assert rows.shape == (30_000, 6) and (rows["concept"] != rows["concept"].shift()).sum() == 61
    assert rows.iloc[0].tolist() == ["d", 0.23796, 0.54423, 0.36996, 0.60392, 1]


def test_an_experiment_without_its_data_is_named_and_loses_nothing(tmp_path, host, monkeypatch, capsys):
    monkeypatch.setattr(lab, "PUBLISHED", tmp_path)
    monkeypatch.setattr(lab, "commit", lambda: "abc")
    monkeypatch.setattr(command, "pages", list)
    monkeypatch.setitem(lab.EXPERIMENTS, "count", lambda own: [{"languages": len(list(own.data.news().iterdir()))}])
    (tmp_path / "tables.csv").write_text("kept")
    places = ["--data", str(tmp_path), "--runs", str(tmp_path / "runs"), "--host", host]
    assert command.main(["tables", "documents", "count", *places]) == 1
    errors = capsys.readouterr().err
    assert "tables was not measured: There is no" in errors and "documents was not measured: 404" in errors
    assert (tmp_path / "tables.csv").read_text() == "kept" and not (tmp_path / "documents.csv").exists()
    assert pd.read_csv(tmp_path / "count.csv")["languages"].tolist() == [5]
    assert json.loads((tmp_path / "count.json").read_text())["commit"] == "abc"


def test_differences_are_paired_by_seed():
    rows = pd.DataFrame({"model": ["a"] * 3 + ["b"] * 3, "seed": [0, 1, 2, 2, 1, 0], "x": [1, 12, 23, 20, 10, 0]})
    assert pages.differences(rows, "a", {"x": ("x", 2)}).loc["`b`", "x"] == "+2.00 ± 2.48"
