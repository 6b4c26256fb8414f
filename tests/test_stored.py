"""Run folders that earlier versions wrote still open whole. Never regenerate tests/stored/."""

import shutil
from pathlib import Path

import pytest
from helpers import losses

from gltmn.experiment import Config, run
from gltmn.metrics import compute_metrics
from gltmn.report.page import write_report
from gltmn.runs.folder import ModelRun, Run
from gltmn.trained import TrainedModel


@pytest.fixture
def stored():
    return Run(shutil.copytree(Path(__file__).parent / "stored/format-1", "run"))


def test_it_opens_and_makes_a_report(stored):
    assert list(stored.models) == ["gltmn+cache", "poe", "independent"] and stored.unfinished == ["gltmn"]
    assert len(stored.text) == 16 and stored["poe"].weights.shape == (16, 4) and len(stored["gltmn+cache"].events) == 5
    for model in stored.models.values():
        assert compute_metrics(model.log)["confusion"] == pytest.approx(model.metrics["confusion"])
    assert "Not finished in run, and left out: gltmn." in write_report(stored).read_text(encoding="utf-8")


@pytest.mark.parametrize(("model", "loss"), [("gltmn+cache", 2.0027), ("poe", 2.2019), ("independent", 2.0040)])
def test_its_models_score_text_as_they_did_when_stored(model, loss, stored, texts):
    assert TrainedModel(stored[model].path).score(texts["one"][:500], label="one") == pytest.approx(loss, abs=1e-3)


def test_its_unfinished_model_goes_on(stored, texts):
    before, given = losses("run/gltmn"), ModelRun(Path("run/gltmn")).config["given"]
    run(Config(**given, corpus=texts, models="gltmn", out="run"), report=False)
    after = losses("run/gltmn")
    assert (len(before), len(after)) == (10, 16) and after[:10] == before
