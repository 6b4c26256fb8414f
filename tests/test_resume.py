"""However a run is stopped, the same command finishes it with the same losses."""

import errno
import shutil
import signal
import subprocess
import time
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pytest
from helpers import BIN, TINY, flags, losses, snapshot
from learners import MODEL_NAMES

from gltmn.cli import main
from gltmn.errors import GltmnError, InputError
from gltmn.experiment import Config, Plan, run
from gltmn.runs import checkpoint
from gltmn.runs.folder import Run


def logs(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*.jsonl")}


def train_for(config, batches):
    plan = Plan(config)
    with plan.locked(), closing(plan.steps(config.models)) as steps:
        return [step.index for step in islice(steps, batches)]


@pytest.mark.parametrize(
    ("model", "changes"),
    [(model, {}) for model in MODEL_NAMES]
    + [("gltmn", {"solver": "adam", "iterations": 2, "normalize": True, "layers": 2})],
)
def test_every_model_resumes_exactly(model, changes, corpus):
    whole, broken = (
        Config(**TINY, **changes, corpus=corpus, models=model, dropout=0.2, out=out) for out in ("whole", "broken")
    )
    run(whole, report=False)
    done = []
    for batches in (2, 1, 4, 6):
        done += train_for(broken, batches)
        with Path("broken", model, "losses.jsonl").open("a") as log:
            log.write('{"loss": 9.9, "dom')  # as a kill in mid-line leaves it
    run(broken, report=False)
    assert done == list(range(13)) and logs("broken") == logs("whole")


def test_signals_lose_nothing(corpus):
    settings = TINY | {
        "corpus": corpus,
        "models": "gltmn+cache",
        "dropout": 0.2,
        "rows": 1,
        "steps": 4,
        "fragments": 2,
        "period": 60,
    }
    run(Config(**settings, out="whole"), report=False)
    command = [BIN / "gltmn", "run", "--no-report", *flags(**settings, out="broken", checkpoint_seconds=0)]
    log = Path("broken/gltmn+cache/losses.jsonl")
    for stop, reached in ((signal.SIGKILL, 30), (signal.SIGTERM, 60), (signal.SIGINT, 90)):
        process = subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler))
        while process.poll() is None and (not log.exists() or log.read_bytes().count(b"\n") < reached):
            time.sleep(0.005)
        process.send_signal(signal.SIGSTOP)
        with pytest.raises(InputError, match="Another process"):
            run(Config(**settings, out="broken"))
        process.send_signal(stop)
        process.send_signal(signal.SIGCONT)
        assert process.wait() in (130, -stop)
    assert train_for(Config(**settings, out="broken"), 1) > [0]
    run(Config(**settings, out="broken"), report=False)
    assert logs("broken") == logs("whole")


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("checkpoint.safetensors", lambda data: data[:-100], "cannot be read"),
        ("checkpoint.safetensors", lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        ("losses.jsonl", lambda data: data[:50], "shorter than its checkpoint"),
        ("weights.jsonl", lambda data: data.replace(b"1", b"2"), "weights.jsonl has been cut or changed"),
        ("config.json", lambda data: data[:50], "damaged"),
        ("config.json", lambda data: data.replace(b'"format_version": 3', b'"format_version": 99'), "upgrade"),
    ],
)
def test_damage_is_reported_and_nothing_is_changed(name, damage, message, corpus):
    config = Config(**TINY, corpus=corpus, models="gltmn", out="run")
    train_for(config, 5)
    path = Path("run/gltmn", name)
    path.write_bytes(damage(path.read_bytes()))
    before = snapshot("run")
    with pytest.raises(InputError, match=message):
        run(replace(config, models="lstm,gltmn"))  # before lstm is trained
    assert snapshot("run") == before


@pytest.mark.parametrize("log", ["losses.jsonl", "weights.jsonl", "events.jsonl"])
@pytest.mark.parametrize(
    "damage", [lambda data: b"".join(data.splitlines(True)[:-1]), lambda data: data.replace(b"1", b"2"), None]
)
def test_a_damaged_log_gives_no_report(log, damage, finished, capsys):
    path = Path(shutil.copytree(finished.path, "run"), "gltmn", log)
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))  # as git may check it out, which is no damage
    assert Run("run")["gltmn"].events == finished["gltmn"].events
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    assert main(["report", "run"]) == 2 and str(path) in capsys.readouterr().err


def test_a_finished_models_damage_is_found_before_another_trains(corpus):
    config = Config(**TINY, corpus=corpus, models="gltmn", out="run")
    (run(config, report=False)["gltmn"].path / "events.jsonl").write_text("")
    with pytest.raises(InputError, match="events.jsonl"):
        run(replace(config, models="lstm"))
    assert not Path("run/lstm").exists()
    assert run(replace(config, retrain="gltmn"), report=False)["gltmn"].events


def test_a_full_disk_keeps_the_last_checkpoint(corpus, monkeypatch):
    def fill_the_disk(state, path, notes):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    config = Config(**TINY, corpus=corpus, models="gltmn", out="run")
    train_for(config, 5)
    with monkeypatch.context() as patch, pytest.raises(GltmnError, match="No space left"):
        patch.setattr(checkpoint, "save_file", fill_the_disk)
        run(config)
    assert train_for(config, 1) == [5]
    run(config, report=False)
    assert losses("run/gltmn") == losses(run(Config(**TINY, corpus=corpus, models="gltmn"), report=False)["gltmn"].path)
