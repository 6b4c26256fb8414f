"""Runs on documents in their own order, and on streams of the user's own."""

import json
import math
import random
import shutil
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import TINY, losses, made_up_text, snapshot
from learners import MODEL_NAMES
from sklearn.metrics import adjusted_rand_score

from gltmn.cli import main
from gltmn.data.corpus import Corpus
from gltmn.data.readers.text import file_lines
from gltmn.data.stream import Stream, class_stream, make_stream
from gltmn.errors import InputError
from gltmn.experiment import Config, Plan, run
from gltmn.extend import Learner, model
from gltmn.metrics import TRACKING
from gltmn.runs.folder import Run
from gltmn.sweep import sweep
from gltmn.trained import TrainedModel
from gltmn.training import score

SIZES = {name: value for name, value in TINY.items() if name not in ("lam", "fragments")}
PLAIN_MODELS = [name for name in MODEL_NAMES if not name.endswith(("+cache", "-large"))] + ["gltmn-recall+cache"]


def documents(count=60):
    """Lines of two made-up languages, which take turns every ten lines. The labels would upset a spreadsheet."""
    lines = {"=1+1": made_up_text("abcdé", 1).splitlines(), "007": made_up_text("vwxyč", 2).splitlines()}
    labels = [list(lines)[n // 10 % 2] for n in range(count)]
    days = pd.date_range("2020-01-01", periods=count).strftime("%Y-%m-%d")
    return [{"text": lines[label][n], "kind": label, "date": days[n]} for n, label in enumerate(labels)]


def save(rows, name="docs.jsonl"):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def results(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.suffix in (".jsonl", ".csv")}


def test_a_file_gets_suitable_models_and_a_row_for_each_document(capsys):
    rows = documents()
    rows[3]["text"] = None
    assert (
        main(
            ["run", "--no-report", "--corpus", save(rows[::-1]), "--time-field=date", "--label-field=kind", "--out=run"]
        )
        == 0
    )
    printed = capsys.readouterr()
    assert "null or empty: 1" in printed.err and "Warning" not in printed.err and "bits_per_byte" in printed.out
    result, kept = Run("run"), [(59 - n, row) for n, row in enumerate(rows) if row["text"]]
    assert list(result.models) == ["ngram", "gltmn-recall", "gltmn-hybrid"]
    for stored in result.models.values():
        table = stored.documents
        expected = [[n, len(row["text"].encode()) + 1, row["date"], row["kind"]] for n, row in kept]
        assert table[["document", "bytes", "time", "label"]].to_numpy().tolist() == expected
        assert table["bits"].sum() / table["bytes"].sum() == pytest.approx(stored.metrics["bits_per_byte"], abs=1e-4)
        assert ("context" in table) == stored.has_contexts and stored.metrics["confusion"] is not None
    assert ",'=1+1" in (written := Path("run/ngram/documents.csv").read_text()) and ",'007" in written


def test_each_byte_is_charged_to_its_own_document():
    @model("fixed", reads=())
    class Fixed(Learner):
        def __init__(self, spec):
            self.log_p = torch.linspace(0, 5, 256).log_softmax(0)

        def predict(self, inputs):
            return self.log_p.expand(*inputs.shape, -1)

        def learn(self, targets):
            pass

    texts, log_p = ["a", "é" * 300, "z" * 196, "two\nlines"], Fixed(None).log_p
    stored = run(Config(corpus=texts, models="fixed"), report=False)["fixed"]
    expected = [-log_p[list(f"{text}\n".encode())].sum().item() / math.log(2) for text in texts]
    assert list(stored.documents["bits"]) == pytest.approx(expected, abs=1e-2)
    assert list(stored.documents) == ["document", "bytes", "bits", "surprise"] and stored.metrics["confusion"] is None
    alone = score(Fixed(None), make_stream(Config(corpus=texts)))
    assert alone["bits_per_byte"] == stored.metrics["bits_per_byte"] == pytest.approx(sum(expected) / 810)


@pytest.mark.parametrize("name", PLAIN_MODELS)
def test_stops_and_appended_documents_give_the_run_of_the_whole_file(name):
    config = Config(**SIZES, corpus=save(documents()), label_field="kind", models=name)
    whole = run(replace(config, out="whole"), report=False)
    save(documents(7))  # one class so far
    early = run(config, report=False)
    first_bits = list(early[name].documents["bits"])
    save(documents(33))
    plan = Plan(config)
    with plan.locked(), closing(plan.steps(name)) as steps:
        assert [step.index for step in islice(steps, 2)] == [1, 2]
    save(documents())
    assert run(config, report=False).path == early.path and results(early.path / name) == results(whole.path / name)
    assert first_bits == pytest.approx(list(whole[name].documents["bits"][:7]), abs=1e-3)  # no later text was used


@pytest.mark.parametrize("name", [name for name in PLAIN_MODELS if not name.startswith("independent")])
def test_no_model_compresses_noise(name):
    rng = random.Random(0)
    texts = ["".join(rng.choices("abcdefghijklmnop", k=999)) for _ in range(4)]
    table = run(Config(**SIZES, corpus=texts, models=name, lr=0.03), report=False)[name].documents
    assert table["bits"].sum() / table["bytes"].sum() > 4 and 3.97 < table["bits"].iloc[-1] / 1000 < 5


def test_a_tracker_is_scored_against_the_labels(corpus):
    models = "gltmn-recall,single=gltmn-recall(tracker=single),lstm"
    sizes = TINY | {"fragments": 12, "lam": 1000, "max_modules": 12}
    on_rows = run(Config(**sizes, corpus=corpus, models=models), report=False)
    on_documents = run(Config(**SIZES, corpus=documents(120), label_field="kind", models=models), report=False)
    for result, returns in ((on_rows, 6), (on_documents, 6)):
        assert [result["single"].metrics[name] for name in TRACKING] == [0, None, 0, returns]
        assert not result["lstm"].metrics.keys() & {*TRACKING}
    rows, table = on_rows["gltmn-recall"].metrics, on_documents["gltmn-recall"].documents
    assert rows["adjusted_rand"] > 0.8 and 10 <= rows["delay"] < 200 and rows["missed_switches"] == 0
    expected = adjusted_rand_score(table["label"], table["online_context"])
    assert on_documents["gltmn-recall"].metrics["adjusted_rand"] == pytest.approx(expected)


def test_a_run_that_continues_notes_where_the_new_documents_start():
    config, noted = Config(**SIZES, corpus="docs.jsonl", models="lstm"), []
    for count in (20, 20, 30, 30, 35):
        save(documents(count))
        noted.append(run(config, report=False)["lstm"].config["continued_from"])
    assert noted == [0, 0, 20, 20, 30]


def test_labels_are_for_scoring_only():
    config = Config(**SIZES, corpus=save(documents()))
    hidden, shown = (run(replace(config, label_field=field), report=False) for field in ("", "kind"))
    assert all(losses(hidden[name].path) == losses(shown[name].path) for name in hidden.models)
    with pytest.raises(InputError, match="Give label_field"):
        run(replace(config, models="independent"))


@pytest.mark.parametrize(
    "edit",
    [
        lambda rows: [rows[0] | {"text": "x" + rows[0]["text"][1:]}, *rows[1:]],
        lambda rows: rows[:-1],
        lambda rows: [*rows[:-1], rows[-1] | {"text": rows[-1]["text"] + " more"}],
        lambda rows: [*rows[:5], *rows[6:]],
    ],
)
def test_an_edit_to_earlier_documents_is_refused(edit):
    config = Config(**SIZES, corpus=save(documents(20)), time_field="date", models="lstm")
    before = snapshot(folder := run(config, report=False).path)
    save(edit(documents(20)))
    with pytest.raises(InputError, match="line .* of docs.jsonl has been edited.*--retrain changed"):
        run(config)
    assert snapshot(folder) == before
    run(replace(config, retrain="changed"), report=False)
    assert Run(folder / "previous/1")["lstm"].documents["bytes"].size == 20


def test_a_model_that_has_not_read_the_new_documents_is_not_compared():
    config = Config(**SIZES, corpus=save(documents(20)), models="lstm,ngram")
    run(config, report=False)
    save(documents(30))
    result = run(replace(config, models="ngram"), report=False)
    assert list(result.models) == ["ngram"] and result.unfinished == ["lstm"]
    assert TrainedModel(result["ngram"].path).score("Any text, 日本語 too").unknown == 0


def test_a_sweep_on_a_dataframe_compares_bits_a_byte():
    result = sweep(
        Config(**SIZES, corpus=pd.DataFrame(documents(20)), models="lstm,ngram"), "lr=0.01,0.03", seeds="0,1", workers=1
    )
    assert result.failures.empty and list(result.means()["metric"].unique()) == ["bits_per_byte", "perplexity"]
    assert "bits per byte" in result.report.read_text(encoding="utf-8") and len(result.table) == 6


def test_a_stream_of_your_own_is_part_of_the_runs_identity(texts):
    corpus, config = Corpus.from_texts(texts, "char"), Config(**SIZES, models="gltmn")
    streams = [Stream(corpus, order, [3, 2, 4], steps=10, rows=4) for order in ([0, 1, 0], [1, 0, 1])]
    streams += [make_stream(Config(**TINY, corpus=texts, seed=seed)) for seed in (0, 1)]
    found = [run(config, stream=stream, report=False) for stream in streams]
    assert len({result.path for result in found}) == 4 and run(config, stream=streams[0]).path == found[0].path
    assert list(found[1].first.log["domain"]) == [1] * 3 + [0] * 2 + [1] * 4
    assert found[0].first.config["own_stream"] and "built in Python" in found[0].report.read_text(encoding="utf-8")
    with pytest.raises(InputError, match="holds a different run"):
        run(replace(config, out=found[0].path), stream=streams[1])


def test_a_schedule_runs_with_switches_inside_batches(corpus):
    config = Config(**SIZES, corpus=corpus, schedule="one:950,two:410,one:730", blur=100, models="gltmn,independent")
    result = run(config)
    assert result["gltmn"].config["stream_tokens"] == 2090 and list(result.first.log["sequence"].unique()) == [0, 1, 2]
    assert run(replace(config, blur=0), report=False).path != result.path


def test_a_run_that_was_stored_under_the_old_order_of_files_resumes(texts):
    for name, text in texts.items():
        Path("corpus", name).mkdir(parents=True)
        for part, lines in (("part-2", text.splitlines()[:20]), ("part-10", text.splitlines()[20:])):
            Path("corpus", name, f"{part}.txt").write_text("\n".join(lines), encoding="utf-8")
    config, files = (
        Config(**TINY, corpus="corpus", models="lstm"),
        {n: sorted(Path("corpus", n).iterdir()) for n in texts},
    )
    plan = Plan(config, stream=class_stream(config.resolved(), {n: file_lines(files[n]) for n in files}, []))
    with plan.locked(), closing(plan.steps("lstm")) as steps:
        list(islice(steps, 5))
    stored = plan.folder / "lstm/config.json"
    stored.write_text(json.dumps(json.loads(stored.read_text()) | {"begun_with": "0.1.0"}))
    assert len(losses((resumed := run(config, report=False)).first.path)) == 18 and resumed.path == plan.folder
    shutil.rmtree("reports")
    assert run(config, report=False).path != plan.folder


def test_a_file_saved_again_in_another_order_gives_the_new_row_numbers():
    config = Config(**SIZES, corpus=save(documents(20)), time_field="date", models="lstm")
    first = run(config, report=False)["lstm"]
    table, metrics = first.documents, first.metrics
    save(documents(20)[::-1])
    again = run(config, report=False)
    assert again.reused == ["lstm"] and list(again["lstm"].documents["document"]) == list(range(20))[::-1]
    assert again["lstm"].documents["bits"].equals(table["bits"])
    assert again["lstm"].metrics["finished"] == metrics["finished"]
