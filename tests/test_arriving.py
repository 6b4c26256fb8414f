"""A run on input that keeps arriving continues in its folder, and ends as one run on the whole would."""

import gzip
import json
from pathlib import Path

import pytest
from helpers import losses, made_up_text

from gltmn.experiment import Config, run

LINES = made_up_text("abcdé", 1, lines=90).splitlines()


def train(corpus, **parameters):
    return run(Config(corpus=corpus, **{"models": "ngram", "device": "cpu"} | parameters), report=False)


def day(number):
    rows = [{"text": text, "date": f"2024-01-{number:02}"} for text in LINES[6 * number : 6 * number + 6]]
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()


@pytest.mark.parametrize("corpus", [lambda: "days", lambda: "days/*.jsonl*", lambda: list(Path("days").iterdir())])
def test_a_new_file_continues_the_run_and_a_late_one_is_learned_last(corpus):
    Path("days").mkdir()
    Path("days/1.jsonl").write_bytes(day(1))
    Path("days/2.jsonl").write_bytes(day(2)[:-20])
    first = train(corpus(), time_field="date")
    assert len(first["ngram"].documents) == 11

    Path("days/2.jsonl").unlink()
    Path("days/2.jsonl.gz").write_bytes(gzip.compress(day(2)))
    Path("days/10.jsonl").write_bytes(day(10))
    Path("whole.jsonl").write_bytes(day(1) + day(2) + day(10))
    second, whole = train(corpus(), time_field="date"), train("whole.jsonl", time_field="date")
    assert second.path == first.path and second["ngram"].documents.equals(whole["ngram"].documents)

    Path("days/5.jsonl").write_bytes(day(5))
    third = train(corpus(), time_field="date")
    assert third.path == first.path and "Documents that came late: 6." in third.news
    assert list(third["ngram"].documents["time"].unique()) == [f"2024-01-{day:02}" for day in (1, 2, 10, 5)]


def test_a_log_that_was_cut_inside_a_line_is_continued():
    text = "\n".join([*LINES[:20], " ".join(LINES[20:30]), *LINES[30:40], ""])
    Path("whole.log").write_text(text, encoding="utf-8")
    Path("app.log").write_text(text[: text.index(LINES[28])], encoding="utf-8")
    first = train("app.log")
    Path("app.log").write_text(text, encoding="utf-8")
    assert train("app.log").path == first.path and losses(first.path / "ngram") == losses(train("whole.log").first.path)
