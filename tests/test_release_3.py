"""Runs, sweeps and saved models of 0.2.0 open, are reused, and resume."""

import shutil

import pytest
import torch
from helpers import ROOT, losses, snapshot

from gltmn.errors import InputError
from gltmn.extend import LSTM, NetworkLearner, model
from gltmn.runs.folder import Run, find_runs
from gltmn.sweep import sweep
from gltmn.trained import TrainedModel

STORED = ROOT / "tests/stored"
# Models that now learn examples in another way. They keep what they have learned, and go on in today's.
CHANGED_ON_EXAMPLES = ("gltmn", "gltmn-recall", "replay", "der")
ARCHIVE, PROGRAM = STORED / "release-3.tar.xz", STORED / "release_3.py"


def test_every_run_opens_and_is_not_taken_for_an_older_one(then):
    before = snapshot(then / "finished")
    for result in map(Run, folders := find_runs(then / "finished")):
        assert result.table()["perplexity"].notna().all() and "was begun by gltmn 0.2.0" in result.summary()
        assert result.first.begun_before() and not result.first.begun_before("0.2.0")
    assert len(folders) == 4 and snapshot(then / "finished") == before


@pytest.mark.parametrize(
    ("state", "name"),
    [("stopped", name) for name in ("classes", "documents", "table", "arrays", "digits", "backbone")]
    + [("finished", "documents"), ("finished", "table")],
)
def test_stopped_runs_resume_and_finished_ones_take_more_rows(state, name, program, restore, expected):
    folder = restore(state, name)
    before = {path.name: losses(path)[:7] for path in folder.glob("*/")}
    result = program["go"](name)
    assert result.path == folder and set(result.models) == set(before) and not (folder / "previous").exists()
    for label in result.models:
        now, whole = losses(folder / label), expected["losses"][name][label]
        assert now[:7] == before[label], label
        if label in CHANGED_ON_EXAMPLES and not result.kind.of_text:
            assert len(now) == len(whole) and sum(now) < 1.25 * sum(whole), label
        else:
            assert now == pytest.approx(whole, abs=2e-3), label


def test_an_edit_to_ones_own_model_is_still_refused(program, restore):
    restore("stopped", "classes")

    @model("sgd", momentum=0.5)
    def sgd(spec, momentum):
        return NetworkLearner(network := LSTM(spec), torch.optim.SGD(network.parameters(), spec.lr, momentum))

    with pytest.raises(InputError, match="the registered code has changed"):
        program["go"]("classes")


def test_its_sweep_is_not_trained_again(program, restore):
    folder = restore("finished", "sweep")
    result = sweep(*program["SWEEP"], seeds=0, report=False)
    assert result.path == folder and len(result.reused) == 2


def test_its_saved_models_give_what_they_gave(program, then, expected):
    for name, value in expected["saved"].items():
        trained = TrainedModel(shutil.copytree(then / "saved" / name, name))
        assert program["use"](trained) == pytest.approx(value, abs=1e-4), name
        assert program["use"](TrainedModel(trained.save(name))) == pytest.approx(value, abs=1e-4), name
    live = torch.load(then / "saved/live.pt", weights_only=False)
    assert program["keep_learning"](live) == pytest.approx(expected["live"], abs=1e-4)
