"""A feed learns each row exactly once, whatever happens to its files between runs."""

import gzip
import json
import random
import shutil
from collections import Counter
from contextlib import closing, suppress
from itertools import count, islice
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import snapshot

from gltmn.analysis.documents import TimeAxis
from gltmn.analysis.visits import rose_and_faded
from gltmn.cli import main
from gltmn.data.builtin import word_lines
from gltmn.data.readers import formats
from gltmn.errors import InputError
from gltmn.experiment import Config, Plan, run
from gltmn.extend import Learner, model
from gltmn.runs.checkpoint import load_checkpoint


class Recorder(Learner):
    """Keeps all that it learns in its state, so what a kill loses is lost here too."""

    def __init__(self, spec):
        self.size, self.learned = spec.vocabulary, torch.zeros(0, 2)

    def predict(self, inputs):
        self.inputs = inputs
        return torch.zeros(*inputs.shape[:2], self.size).log_softmax(2)

    def learn(self, targets):
        first = self.inputs.reshape(len(targets), -1)[:, :1]
        self.learned = torch.cat([self.learned, torch.hstack([first.float(), targets.float()])])

    def state_dict(self):
        return {"learned": self.learned}

    def load_state_dict(self, state):
        self.learned = state["learned"]


class KilledError(BaseException):
    pass


@pytest.fixture(autouse=True)
def recorders(monkeypatch):
    """Two models that count as built in, which spares the checks of users' code. Nothing waits for the disk."""
    for name in ("a", "b"):
        model(name, reads=())(Recorder)
    monkeypatch.setattr("gltmn.catalogue.Model.has_user_code", False)
    monkeypatch.setattr("os.fsync", lambda _: None)
    monkeypatch.setattr("gltmn.recorder.footprint", lambda *_: {})


def update(corpus, **parameters):
    """Run, and return the run and what each model has then learned."""
    learned, config = {}, Config(**{"corpus": corpus, "models": "a", "out": "run", "quote": "none"} | parameters)
    result = run(
        config, report=False, callback=lambda step: learned.update({step.model: getattr(step.learner, "learned", None)})
    )
    return result, learned


def lines_of(learned):
    return bytes(learned[:, 1].long().tolist()).decode().splitlines()


def write(name, lines, mode="w"):
    Path(name).parent.mkdir(exist_ok=True)
    with Path(name).open(mode) as file:
        file.writelines(f"{line}\n" for line in lines)
    return name


def killed(rng, monkeypatch, corpus, **parameters):
    """A run that dies at one of its batches, or just before or after one of its files is put in place."""
    moments, replace = count(-rng.randrange(40)), Path.replace

    def tick(*_):
        if not next(moments):
            raise KilledError

    def dying(self, target):
        tick(), replace(self, target), tick()

    config = Config(corpus=corpus, out="run", quote="none", checkpoint_seconds=rng.choice([0, 60]), **parameters)
    with monkeypatch.context() as patch, suppress(KilledError):
        patch.setattr(Path, "replace", dying)
        patch.setattr("gltmn.recorder._Journal.probe", lambda *_: rng.random() < 0.2 and tick())
        run(config, report=False)


def has_read(lines):
    """Whether the ledger has all of so many lines, after which their files may go."""
    path = Path("run/ledger/checkpoint.safetensors")
    return (
        path.exists() and any(Path("run").glob("*/config.json")) and len(load_checkpoint(path)[0]["rows"]) >= 36 * lines
    )


def rotate(rng, keep):
    for number in (4, 3, 2, 1):
        for path in Path("logs").glob(f"app.log.{number}*"):
            older = path.with_name(path.name.replace(str(number), str(number + 1)))
            if path.suffix == ".gz" or rng.random() < 0.5:
                path.rename(older)
            else:
                Path(f"{older}.gz").write_bytes(gzip.compress(path.read_bytes())), path.unlink()
    (shutil.copyfile if rng.random() < 0.5 else shutil.move)("logs/app.log", "logs/app.log.1")
    write("logs/app.log", [])
    for path in Path("logs").glob(f"app.log.[{keep + 1}-9]*"):
        path.unlink()


@pytest.mark.parametrize("seed", range(3))
def test_a_log_that_is_rotated_cut_and_killed_is_learned_once(seed, monkeypatch):
    rng, written, unread, rest = random.Random(seed), [], 0, ""
    for day in range(14):
        lines = [rng.choice(["beat", "beat", "retry", f"job {day}.{n}"]) for n in range(rng.randint(0, 25))]
        lines = ["start", *lines, f"done {day}"] if day % 5 else ["start", "beat", "beat"]
        text, written = rest + "".join(f"{line}\n" for line in lines), written + lines
        cut = len(text) - rng.choice([0, 0, 1, 3])
        write("logs/app.log", [], "a")
        with Path("logs/app.log").open("a") as log:
            log.write(text[:cut])
        rest = text[cut:]
        if rng.random() < 0.5:
            killed(rng, monkeypatch, "logs/app.log*", models="a,b", steps=16)
        elif unread >= 2 or rng.random() < 0.8:
            update("logs/app.log*", models=rng.choice(["a,b", "b,a", "a"]) if day > 6 else "a,b", steps=16)
        unread = 0 if has_read(len(written)) else unread + 1
        if rng.random() < 0.8 and unread < 3:
            write("logs/app.log", rest.splitlines(), "a")
            rotate(rng, keep=max(unread + 1, rng.choice([1, 4])))
            rest = ""
    write("logs/app.log", [*rest.splitlines(), "end"], "a")
    result, learned = update("logs/app.log*", models="a,b", steps=16)
    assert lines_of(learned["a"]) == lines_of(learned["b"]) == [*written, "end"]
    assert len(result["a"].documents) == len(written) + 1 and not Path("run/previous").exists()


@pytest.mark.parametrize("seed", range(3))
def test_exports_that_overlap_and_bring_late_rows_are_learned_once(seed, monkeypatch):
    rng, rows, start = random.Random(seed), [], 0
    for day in range(1, 11):
        for _ in range(rng.randint(8, 20)):
            date = rng.choices([f"2024-01-{day + 10}", f"2024-01-{day + 7:02}", "2042-01-01"], [20, 2, 0.5])[0]
            rows.append(
                {"id": len(rows), "text": rng.choices([f"ticket {len(rows)}", "thanks"], [5, 1])[0], "day": date}
            )
        export, name = pd.DataFrame(rows[start:]), ["export.csv", f"export-{day}.csv"][seed % 2]
        Path("exports").mkdir(exist_ok=True)
        export[:: -1 if seed == 2 else 1].to_csv(f"exports/{name}", index=False)
        if day > 1 and rng.random() < 0.5:
            killed(rng, monkeypatch, "exports", models="a,b", steps=16, time_field="day")
        else:
            learned = update("exports", models="a,b", steps=16, time_field="day")[1]
        if has_read(len(rows)):
            start = rng.randint(start, len(rows) - 6)
            for old in sorted(Path("exports").iterdir(), key=lambda path: path.stat().st_mtime)[:-2]:
                old.unlink()
    pd.DataFrame([*rows[start:], {"id": -1, "text": "end", "day": "2024-02-01"}])[:: -1 if seed == 2 else 1].to_csv(
        f"exports/{name}", index=False
    )
    learned = update("exports", models="a,b", steps=16, time_field="day")[1]
    assert Counter(lines_of(learned["a"])) == Counter([row["text"] for row in rows] + ["end"])
    assert learned["a"].equal(learned["b"])


@pytest.mark.parametrize("seed", range(2))
def test_a_table_whose_targets_are_filled_in_later_learns_each_once(seed, monkeypatch):
    monkeypatch.setattr("gltmn.data.table.TableStream.margin", 0)
    monkeypatch.setattr("gltmn.data.examples._BLOCK_ROWS", 1, raising=False)
    monkeypatch.setattr("gltmn.data.tables.scale.Scale.apply", lambda _, number: number)  # so a row is known by its id
    rng, rows, truth, start = random.Random(seed), [], [], 0
    how = {"models": "a,b", "steps": 5, "target_field": "sold", "number_fields": "id", "label_delay": 7 * seed}
    for day in range(9):
        truth += [rng.choice(["no", "yes"]) for _ in range(40)]
        rows += [{"id": number, "sold": None} for number in range(len(rows), len(truth))]
        for row in rows:
            if day == 8 or row["id"] < len(rows) - 80 or rng.random() < 0.6:
                row["sold"] = truth[row["id"]]
        Path("exports").mkdir(exist_ok=True)
        pd.DataFrame(rows[start:]).to_csv(f"exports/{day * seed}.csv", index=False)
        if 0 < day < 8 and rng.random() < 0.5:
            killed(rng, monkeypatch, "exports", **how)
            continue
        result, learned = update("exports", **how)
        start = max(0, len(rows) - 80)
        for old in sorted(Path("exports").iterdir())[:-1]:
            old.unlink()
    names, late = result.stream.vocabulary.tokens, result.stream.label_delay
    waiting = [result.stream.row(place) for place in range(result.stream.tokens - late, result.stream.tokens)]
    found = [(int(number), names[int(target)]) for number, target in learned["a"].tolist()]
    assert sorted(found + [(int(row.cells["id"]), row.target) for row in waiting]) == list(enumerate(truth))
    assert learned["a"].equal(learned["b"]) and result.stream.feed.first > 200


def day(number, size=60):
    return [f"day {number}, line {line}" for line in range(size)]


def test_a_table_that_loses_its_files_ends_as_one_run_would():
    rng = random.Random(0)
    table = pd.DataFrame({"x": [round(rng.gauss(0, 1), 3) for _ in range(7000)], "shop": rng.choices("abc", k=7000)})
    table["sold"], how = (table["x"] > 0).map({True: "yes", False: "no"}), {"target_field": "sold", "steps": 50}
    for start, stop in ((0, 5000), (5000, 6050), (6050, 7000)):
        table[start:stop].to_csv("day.csv", index=False)
        result, learned = update("day.csv", **how, label_field="shop")
    table.to_csv("whole.csv", index=False)
    whole, at_once = update("whole.csv", **how, label_field="shop", out="whole")
    assert result.stream.feed.gone().any() and learned["a"].equal(at_once["a"])
    assert result["a"].log.equals(whole["a"].log) and result["a"].config["rows_hash"] == whole["a"].config["rows_hash"]
    table[:5].drop(columns="x").to_csv("day.csv", index=False)
    with pytest.raises(InputError, match="new rows have no 'x'"):
        update("day.csv", **how, label_field="shop")


@pytest.mark.parametrize("suffix", ["log", "csv", "jsonl"])
def test_only_what_is_new_is_parsed_and_each_document_has_its_line(suffix, monkeypatch):
    def lines(number):
        return [json.dumps({"text": line}) if suffix == "jsonl" else f'"{line}"' for line in day(number, 400)]

    header = ["text"] * (suffix == "csv")
    write(f"logs/app.{suffix}", header + lines(1)), update("logs/*")
    Path(f"logs/app.{suffix}.1.gz").write_bytes(gzip.compress(Path(f"logs/app.{suffix}").read_bytes()))
    write(f"logs/app.{suffix}", header + lines(2)), update("logs/*")
    write(f"logs/app.{suffix}", lines(3)[:10], "a")
    parsed, found = [], formats.File.found
    monkeypatch.setattr(formats.File, "found", lambda file, line: parsed.append(line) or found(file, line))
    result, learned = update("logs/*")
    assert len(parsed) == 12 and len(lines_of(learned["a"])) == 810
    rows, names = result.stream.feed.rows, result.stream.feed.names
    assert [(names[rows["file"][row]], rows["line"][row] - len(header)) for row in (399, 400, 809)] == [
        (f"app.{suffix}.1.gz", 400),
        (f"app.{suffix}", 1),
        (f"app.{suffix}", 410),
    ]
    assert list(result["a"].documents["document"]) == list(range(810))


def test_an_edit_is_refused_even_after_rotation_and_retraining_starts_again():
    write("logs/app.log", day(1)), update("logs/*")
    write("logs/app.log.1", [*day(1)[:9], "changed", *day(1)[10:]]), write("logs/app.log", day(2))
    before = snapshot("run")
    with pytest.raises(InputError, match="line 10 of app.log has been edited.*--retrain changed"):
        update("logs/*")
    assert snapshot("run") == before
    assert lines_of(update("logs/*", retrain="changed")[1]["a"])[9] == "changed"
    assert update("logs/*", retrain="changed")[0].reused == ["a"] and len([*Path("run/previous").iterdir()]) == 1


def test_a_model_that_is_added_learns_the_same_stream_or_is_told_what_is_gone():
    write("days/2.log", day(2, 400)), update("days/*.log")
    write("days/1.log", day(1, 400)), update("days/*.log")
    assert lines_of(update("days/*.log", models="a,b")[1]["b"]) == day(2, 400) + day(1, 400)
    Path("days/2.log").unlink()
    with pytest.raises(InputError, match="b cannot learn .* of the 800 documents are in files that are gone"):
        update("days/*.log", models="a,b", retrain="b")
    learned = update("days/*.log", models="a,b", retrain="b,changed")[1]
    assert lines_of(learned["a"]) == lines_of(learned["b"]) == day(1, 400)


def test_days_with_the_very_same_lines_are_all_learned():
    for number in range(3):
        write(f"days/{number}.log", ["start", "copy", "check", "done"])
        learned = update("days/*.log")[1]
        Path(f"days/{number - 1}.log").unlink(missing_ok=True)
    assert len(lines_of(learned["a"])) == 12


def test_a_list_of_paths_finds_its_run_after_the_first_is_deleted_and_another_list_does_not():
    paths = [Path(write(f"days/{number}.log", day(number))) for number in range(3)]
    first = update(paths[:2], out="auto")[0]
    assert update(paths[1:], out="auto")[0].path != first.path
    shutil.rmtree(max(Path("reports").iterdir(), key=lambda path: path != first.path))
    paths[0].unlink()
    assert update(paths[1:], out="auto")[0].path == first.path


def test_a_corpus_in_memory_may_slide_and_another_corpus_is_refused():
    update(day(1))
    assert lines_of(update(day(1)[30:] + day(2))[1]["a"]) == day(1) + day(2)
    for other in (day(3), write("other.log", day(3))):
        with pytest.raises(InputError, match="no row in common"):
            update(other)


def test_a_lost_ledger_is_made_again_from_the_input():
    write("app.log", day(1)), update("app.log")
    write("app.log", day(2), "a"), update("app.log")
    shutil.rmtree("run/ledger"), write("app.log", day(3), "a")
    assert lines_of(update("app.log")[1]["a"]) == day(1) + day(2) + day(3)


def test_a_run_of_the_last_release_keeps_its_repeats_and_takes_a_late_row():
    rows = [json.dumps({"text": line, "day": "2024-01-05"}) for line in day(1)]
    write("exports/1.jsonl", rows[:40]), write("exports/2.jsonl", rows[30:])
    config = Config(corpus="exports", time_field="day", models="a", out="run")
    then = Plan(config).stream.after(None, earlier=70)
    with (plan := Plan(config, stream=then)).locked(), closing(plan.steps("a")) as steps:
        list(islice(steps, 100))
    stored = json.loads(Path("run/a/config.json").read_text()) | {"settled": [then.tokens, then.digest()]}
    Path("run/a/config.json").write_text(
        json.dumps({k: stored[k] for k in stored.keys() - {"certain_rows", "rows_hash"}})
    )
    write("exports/3.jsonl", [*rows[55:], json.dumps({"text": "late", "day": "2024-01-01"})])
    assert lines_of(update("exports", time_field="day")[1]["a"]) == [*day(1)[:40], *day(1)[30:], "late"]


def test_text_is_only_in_checkpoints_and_the_ledger_drops_what_every_model_has_learned():
    write("app.log", day(1, 2000))
    update("app.log", quote="words")
    assert Path("run/ledger/sample/checkpoint.safetensors").exists()
    ledger = update("app.log")[0].stream.feed.past
    assert len(ledger.opening) + len(ledger.backlog) < 350 and not [*Path("run/ledger/sample").iterdir()]
    others = (path for path in Path("run").rglob("*") if path.is_file() and path.name != "checkpoint.safetensors")
    assert not any(b"day 1" in path.read_bytes() for path in others)


def test_json_is_all_that_is_printed_and_names_a_surprise_by_file_and_line(capsys):
    command = ["run", "--corpus", "app.log", "--models", "ngram", "--out", "run", "--no-report", "--json"]
    write("app.log", day(1, 200))
    assert main(command) == 0 and json.loads(capsys.readouterr().out)["new"] is None
    write("app.log", [*day(2, 30), "KERNEL PANIC: Zq7 #xw!", *day(3, 30)])
    assert main(command) == 0
    new = json.loads(capsys.readouterr().out)["new"]
    assert new["documents"] == 61 and new["surprising"][0].items() >= {"file": "app.log", "line": 31}.items()
    assert main(command) == 0 and json.loads(capsys.readouterr().out)["new"] is None


def test_the_words_and_the_timeline_keep_the_history_of_deleted_files_whatever_their_dates():
    lines = word_lines(["en"])["en"]
    for number, subject in enumerate(["", "volcano", "", ""], 1):
        rows = [{"text": next(lines).replace(" ", f" {subject} ", 1), "day": f"2024-01-0{number}"} for _ in range(60)]
        rows += [{"text": "a slip", "day": "2042-01-01"}] * (number == 2)
        rows += [{"text": "held up", "day": "2024-01-01"}] * (number == 4)
        result = update(write("today.jsonl", map(json.dumps, rows)), time_field="day", quote="words")[0]
    trends, axis = rose_and_faded(result["a"]), TimeAxis(result["a"])
    trends["period"] = trends["period"].str[:10]
    assert trends[trends["term"] == "volcano"][["period", "change"]].to_numpy().tolist() == [
        ["2024-01-02", "rose"],
        ["2024-01-03", "faded"],
    ]
    assert axis.limits[1] - axis.limits[0] == 4 and axis.starts[-61] == axis.limits[0]
    assert result.news[:2] == [
        "New since last time: 61 documents, from 2024-01-01 to 2024-01-04.",
        "Documents that came late: 1.",
    ]
    assert [note[-4:] for note in result["a"].config["time_notes"]] == [": 1.", ": 1."]


def test_an_update_of_a_table_writes_the_predictions_of_one_run(monkeypatch):
    monkeypatch.setattr("gltmn.runs.predictions._LINES", 3)
    table = pd.DataFrame({"x": [n * 7 % 11 / 3 for n in range(300)], "sold": [f"c{n * n % 7}" for n in range(300)]})
    how = {"target_field": "sold", "models": "last-label", "quote": "words", "steps": 10}
    for rows in (95, 200, 300):
        result = update(table[:rows], **how)[0]
    assert json.loads(Path("run/last-label/predictions.json").read_text())[2] > 200
    assert result.first.predictions.equals(update(table, **how, out="whole")[0].first.predictions)


def test_news_that_a_kill_kept_from_being_told_is_told_by_the_next_run(monkeypatch):
    def dying(*_):
        raise KilledError

    write("app.log", day(1)), update("app.log")
    for killed_on, added, expected in ((2, [], 60), (3, day(4), 120)):
        write("app.log", day(killed_on), "a")
        with monkeypatch.context() as patch, pytest.raises(KilledError):
            patch.setattr("gltmn.experiment.news", dying)
            update("app.log")
        assert update(write("app.log", added, "a"))[0].news[0] == f"New since last time: {expected} documents."
    assert update("app.log")[0].news == []
