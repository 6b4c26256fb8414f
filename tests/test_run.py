"""A run from end to end, and everything that must stop one."""

import json
import math
import os
import subprocess
import sys
import time
from dataclasses import fields
from pathlib import Path

import numba
import pytest
from helpers import TINY, flags, losses, snapshot
from learners import MODEL_NAMES

from gltmn import recorder
from gltmn.cli import main
from gltmn.errors import DivergedError, InputError
from gltmn.experiment import Config, run
from gltmn.runs.folder import Run


@pytest.mark.parametrize("level", ["char", "word"])
def test_every_model_fills_its_folder(corpus, level):
    result = run(Config(**TINY, corpus=corpus, level=level, models=MODEL_NAMES), report=False)
    assert result.path.parent == Path("reports") and list(result.models) == MODEL_NAMES
    automatic = {"out", "cache_theta", "cache_share", "quote", "tsv_quotes", "mixer", "previous_label"}
    for name, model in result.models.items():
        assert {p.name for p in fields(Config)} | {"format_version", "versions", "corpus_hash"} <= set(model.config)
        assert {key for key, value in model.config.items() if value == "auto"} <= automatic
        first = json.loads((model.path / "losses.jsonl").read_text().splitlines()[0])
        assert list(first) == ["loss", "domain", "domain_name", "sequence"]
        assert model.log.drop(columns="loss").equals(result.first.log.drop(columns="loss")) and len(model.log) == 18
        assert set(model.metrics["by_class"]) == {"one", "two"} and model.metrics["tokens_per_second"] > 0
        assert model.has_memory == name.startswith("gltmn")
    assert [event["copy"] for event in result["gltmn"].events] == [2, 3, None, None, None, None]


def test_the_command_and_python_do_the_same_job(corpus, capsys):
    assert main(["run", "--no-report", *flags(**TINY | {"lam": "0.6k"}, corpus=corpus, out="command")]) == 0
    assert "perplexity" in capsys.readouterr().out
    result = run(Config(**TINY, corpus=corpus), report=False)
    for name, model in result.models.items():
        assert losses(Path("command", name)) == losses(model.path)

    assert main(["score", "--json", "command/gltmn/losses.jsonl"]) == 0
    assert json.loads(capsys.readouterr().out).items() <= result["gltmn"].metrics.items()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"lamda": 5}, "Did you mean 'lam'?"),
        ({"model": "lstm"}, "Did you mean 'models'?"),
        ({"models": "gltmn,lsmt"}, "Did you mean 'lstm'?"),
        ({"lam": 3}, "under one batch"),
        ({"lam": "lots"}, "lam must be a number"),
        ({"lam": "1e11"}, "at most 1,000,000,000 tokens"),
        ({"stm": 5}, "larger than the size limit"),
        ({"fragments": 3, "corpus": "words"}, "each of the 5 classes"),
        ({"corpus": "wrods"}, "Did you mean 'words'?"),
        ({"corpus": "no/such/folder"}, "does not exist"),
        ({"corpus": "empty"}, "has no text"),
        ({"corpus": "alone"}, "only one class"),
        ({"corpus": "blank"}, "'b' is empty"),
        ({"corpus": "corpus/one.txt", "level": "char"}, "read as bytes"),
        ({"corpus": "words", "languages": "en,zz"}, "Unknown language 'zz'"),
        ({"lam": "100k"}, "Too little text"),
        ({"device": "cuda:99"}, "CUDA GPUs"),
        ({"hidden": "1M"}, "Lower one of: hidden"),
        ({"models": "lstm+cache", "cache_size": "1e11"}, "Lower one of: cache_size"),
        ({"out": "corpus/one.txt"}, "Cannot write"),
        ({"solver": "adam", "weight_steps": "1e12"}, "weight_steps must be less than or equal to 1000000"),
        ({"iterations": "1e12"}, "iterations must be"),
        ({"models": "der(replays=1e12)"}, "replays must be"),
        ({"gate_hidden": "1e6"}, "gate_hidden must be"),
        ({"layers": "1e6"}, "layers must be"),
        ({"solver": "adam", "weight_steps": "1M", "iterations": "10k", "fragments": 30}, "years"),
        ({"models": "moe(max_modules=1e9)"}, "Lower one of"),
        ({"models": "ewc(strength=much)"}, "strength of ewc(strength=much) must be a number"),
        ({"models": "lstm,ewc(horizon=0)"}, "a horizon of at least 1"),
        ({"models": "lstm(lam=400)"}, "holds for the whole run"),
        ({"models": "a=lstm,a=poe"}, "the same label"),
        ({"plugins": "mine.py"}, "does not exist"),
        ({"plugins": "no_such_module"}, "cannot be loaded"),
        ({"retrain": "lsmt"}, "Did you mean 'lstm'?"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(parameters, message, corpus, texts, capsys):
    for folder, files in {
        "empty": {},
        "alone": {"a": texts["one"]},
        "blank": {"a": texts["one"], "b": "\n \n"},
    }.items():
        Path(folder).mkdir()
        for name, text in files.items():
            Path(folder, f"{name}.txt").write_text(text, encoding="utf-8")
    before = set(Path().rglob("*"))
    assert main(["run", *flags(**TINY | {"corpus": corpus} | parameters)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert set(Path().rglob("*")) == before


def test_a_diverged_run_stops_and_keeps_its_log(corpus):
    with pytest.raises(DivergedError, match="lstm diverged.*lower lr"):
        run(Config(**TINY, corpus=corpus, models="lstm", lr=1e6, out="run"))
    assert 0 < len(losses("run/lstm")) < 18 and not Path("run/lstm/metrics.json").exists()


def test_one_run_never_overwrites_another(corpus):
    def go(**changes):
        return run(Config(**TINY | {"corpus": corpus, "models": "lstm"} | changes), report=False)

    first = go()
    before = snapshot(first.path)
    assert len({first.path, go(lr=0.1).path, go(seed=1).path}) == 3
    with pytest.raises(InputError, match="lr was .* and is now 0.1"):
        go(lr=0.1, out=first.path)
    with pytest.raises(InputError, match="seed was 0"):
        go(seed=1, models="poe", out=first.path)
    assert go().path == first.path

    (corpus / "one.txt").write_text("new " + (corpus / "one.txt").read_text(encoding="utf-8"), encoding="utf-8")
    assert go().path != first.path
    with pytest.raises(InputError, match="text of the corpus has changed"):
        go(out=first.path)
    assert snapshot(first.path) == before

    Path("theirs/lstm").mkdir(parents=True)
    Path("theirs/lstm/losses.jsonl").write_text("precious")
    with pytest.raises(InputError, match="not part of a gltmn run"):
        go(out="theirs")


def test_training_needs_no_notebook_or_plotting_library(corpus):
    absent = [
        "nbdev",
        "fastcore",
        "IPython",
        "plotly",
        "matplotlib",
        "seaborn",
        "sklearn",
        "scipy",
        "wordfreq",
        "requests",
    ]
    program = f"import sys; sys.modules.update(dict.fromkeys({absent})); from gltmn.cli import main; sys.exit(main())"
    arguments = flags(**TINY, corpus=corpus, level="word", models="gltmn+cache,poe", out="run")
    done = subprocess.run([sys.executable, "-c", program, "run", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Make the report elsewhere" in done.stderr and Path("run/poe/metrics.json").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ('{"loss": 1.0}', "entry 1: there is no 'domain'"),
        ('{"loss": NaN, "domain": 0, "domain_name": "a", "sequence": 0}', "the loss is nan"),
        ('{"loss": 1, "domain": 0, "domain_name": "a", "sequence": 0}\n{"loss": 1, "dom', "entry 2: not a JSON object"),
        ("\n".join(f'{{"loss": 1, "domain": 0, "domain_name": "a", "sequence": {n}}}' for n in (1, 0)), "two runs"),
    ],
)
def test_score_names_what_is_wrong_with_a_log(content, message, capsys):
    Path("log.jsonl").write_text(content)
    assert main(["score", "log.jsonl"]) == 2
    assert message in capsys.readouterr().err


def test_a_closed_pipe_ends_a_command_quietly(finished):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "gltmn.cli", "score", finished["lstm"].path / "losses.jsonl"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")


def test_a_command_needs_no_standard_output(finished, monkeypatch):
    monkeypatch.setattr("sys.stdout", None)
    assert main(["score", str(finished["lstm"].path / "losses.jsonl")]) == 0


def test_score_can_start_where_calm_does(capsys):
    rows = [
        {"loss": 2 if n < 100 else 1, "domain": n % 2, "domain_name": "ab"[n % 2], "sequence": n} for n in range(200)
    ]
    Path("log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    for options, loss in (([], 1), (["--first-fragment", "50"], 4 / 3), (["--first-fragment", "0"], 1.5)):
        assert main(["score", "log.jsonl", "--json", *options]) == 0
        assert json.loads(capsys.readouterr().out)["perplexity"] == pytest.approx(math.exp(loss))
    assert main(["score", "log.jsonl", "--first-fragment", "200"]) == 2
    assert "from 0 to 199" in capsys.readouterr().err


def test_a_file_system_without_locks_gets_a_message(corpus, monkeypatch):
    def as_old_filelock_does(*_, **__):
        raise NotImplementedError("FileSystem does not appear to support flock; use SoftFileLock instead")

    monkeypatch.setattr("gltmn.runs.lock.FileLock.acquire", as_old_filelock_does)
    with pytest.raises(InputError, match="has no file locks"):
        run(Config(**TINY, corpus=corpus, models="lstm"), report=False)


@pytest.mark.parametrize("in_a_checkout", [False, True])
def test_a_printed_path_opens_from_any_notebook(in_a_checkout, corpus, monkeypatch, tmp_path):
    for folder in ("nbs/analysis", "work"):
        Path(folder).mkdir(parents=True)
    if in_a_checkout:
        Path("settings.ini").touch()
    monkeypatch.chdir("work")
    printed = run(Config(**TINY, corpus=corpus, models="lstm"), report=False).summary().rpartition("folder: ")[2]
    assert printed.startswith("work/reports/" if in_a_checkout else str(tmp_path))
    monkeypatch.chdir("../nbs/analysis")
    assert list(Run(printed).models) == ["lstm"]


def test_compiling_does_not_count_against_a_models_speed():
    def steps():
        with numba.core.event.trigger_event("numba:compiler_lock"):
            time.sleep(0.05)
        yield "a step"

    began = time.perf_counter()
    ((_, seconds),) = recorder._timed(steps())
    assert 0 < seconds <= time.perf_counter() - began - 0.05


def test_only_a_file_that_is_open_for_writing_is_synced(corpus, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: os.write(descriptor, b""))  # which fails as Windows does
    assert run(Config(**TINY, corpus=corpus, models="lstm"), report=False)["lstm"].finished
