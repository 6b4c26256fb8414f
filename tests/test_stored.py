"""Run and sweep folders that earlier versions wrote still open whole. Never regenerate tests/stored/."""

import shutil
import tarfile
from pathlib import Path

import pytest
from helpers import losses, snapshot
from learners import loss_in_rows

from gltmn.analysis.memory import memory_history
from gltmn.errors import InputError
from gltmn.experiment import Config, run
from gltmn.metrics import compute_metrics
from gltmn.report.page import write_report
from gltmn.runs.folder import ModelRun, Run
from gltmn.sweep import Sweep, sweep
from gltmn.trained import TrainedModel

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def stored():
    return Run(shutil.copytree(STORED / "format-1", "run"))


def test_it_opens_and_makes_a_report(stored):
    assert list(stored.models) == ["gltmn+cache", "poe", "independent"] and stored.unfinished == ["gltmn"]
    assert len(stored.text) == 16 and stored["poe"].weights.shape == (16, 4) and len(stored["gltmn+cache"].events) == 5
    for model in stored.models.values():
        assert compute_metrics(model.log)["confusion"] == pytest.approx(model.metrics["confusion"])
    assert "Not finished in run, and left out: gltmn." in write_report(stored).read_text(encoding="utf-8")


@pytest.mark.parametrize(("model", "loss"), [("gltmn+cache", 2.0027), ("poe", 2.2019), ("independent", 2.0040)])
def test_its_models_score_text_as_they_did_when_stored(model, loss, stored, texts):
    assert loss_in_rows(TrainedModel(stored[model].path), texts["one"][:500], "one") == pytest.approx(loss, abs=1e-3)


@pytest.mark.parametrize(
    ("log", "damage"),
    [("weights.jsonl", lambda data: data[:-30]), ("losses.jsonl", lambda data: data.replace(b": 2.", b": 1."))],
)
def test_its_damage_is_noticed_with_no_checksums(log, damage, stored):
    (path := stored["poe"].path / log).write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=log):
        Run("run")


def test_its_unfinished_model_goes_on(stored, texts):
    before, given = losses("run/gltmn"), ModelRun(Path("run/gltmn")).config["given"]
    run(Config(**given, corpus=texts, models="gltmn", out="run"), report=False)
    after = losses("run/gltmn")
    assert (len(before), len(after)) == (10, 16) and after[:10] == before


@pytest.fixture
def recalling():
    with tarfile.open(STORED / "format-1-recall.tar.xz") as archive:  # packed, as a tracker's counts are mostly zeros
        archive.extractall("run", filter="data")
    return Run("run")


def test_recall_opens_and_makes_a_report(recalling):
    for model, modules in (("gltmn-recall", 3), ("gltmn-hybrid", 6)):
        last = memory_history(recalling[model])[-1]
        assert sorted(last.stm + last.ltm) == list(range(modules))
    assert "gltmn-hybrid found 2 contexts" in write_report(recalling).read_text(encoding="utf-8")


def test_recall_and_the_further_baselines_score_text_as_they_did_when_stored(recalling, texts):
    scores = {
        name: loss_in_rows(TrainedModel(model.path), texts["one"][:500]) for name, model in recalling.models.items()
    }
    then = {"gltmn-recall": 1.8860, "gltmn-hybrid": 1.3707, "ngram": 1.4808, "replay": 1.9457}
    assert scores == pytest.approx(then, abs=1e-3)


def test_a_sweep_opens_elsewhere_and_has_nothing_left_to_train(texts):
    then = Sweep(shutil.copytree(STORED / "sweep-1", "moved"))
    assert then.table["perplexity"].round(2).tolist() == [9.56, 8.89, 8.86, 9.36]
    runs = {path: data for path, data in snapshot("moved/runs").items() if path.name != "text.json"}  # see quote
    config = Config(corpus=texts, lam=400, fragments=6, embedding=2, hidden=3, device="cpu", models="lstm", out="moved")
    now = sweep(config, "lr=0.01,0.1", seeds="0,1", dev_seeds=100)
    assert now.table.equals(then.table) and runs.items() <= snapshot("moved/runs").items() and now.report.exists()
