"""A program written against release 1, and the folders that it left, work as they did."""

import json
import runpy
import tarfile
from dataclasses import asdict
from pathlib import Path

import pytest
from helpers import ROOT, losses, snapshot
from learners import loss_in_rows

from gltmn.catalogue import resolve
from gltmn.cli import _parser
from gltmn.experiment import Config, run
from gltmn.runs.folder import Run
from gltmn.sweep import sweep
from gltmn.trained import TrainedModel

STORED = ROOT / "tests/stored"


@pytest.fixture(autouse=True)
def program(_work_in_a_temporary_folder):
    with tarfile.open(STORED / "release-1.tar.xz") as archive:
        archive.extractall("then", filter="data")
    return runpy.run_path(str(STORED / "release_1.py"))


def then(name):
    return json.loads(Path("then", f"{name}.json").read_text())


def test_the_program_gives_the_same_results_in_the_same_folders(program, monkeypatch):
    monkeypatch.setattr(Config, "resolve", lambda *given: resolve(*given).parameters, raising=False)  # the upgrade step
    now, expected = json.loads(json.dumps(program["main"]())), then("results")
    for name, values in expected.pop("losses").items():
        assert now["losses"][name] == pytest.approx(values, abs=1e-4), name
    assert now["own"] == pytest.approx(expected.pop("own"), abs=1e-4)
    # That release left some of a text's tokens out, and did not let the weights adapt.
    trained, scores = TrainedModel(Path("reports", now["folders"][0], "gltmn+cache")), expected.pop("trained")
    assert loss_in_rows(trained, program["TEXTS"]["one"]) == pytest.approx(scores[0], abs=1e-4)
    assert now["trained"][1] == pytest.approx(scores[1], abs=0.02)
    assert now["folders"][::2] == expected.pop("folders")[::2]  # the other's name hashes the user's code
    assert sorted(now["models"]) == sorted(expected.pop("models"))
    assert {name: now[name] for name in expected} == expected


@pytest.mark.parametrize(("number", "config"), [(0, "EVERY_MODEL"), (1, "EXTENDED")])
def test_its_stopped_runs_resume(number, config, program):
    folder = Path("then/stopped").rename("reports") / then("results")["folders"][number]
    before = {path.name: losses(path) for path in folder.glob("*/")}
    result = run(program[config], report=False)
    assert result.path == folder and not (folder / "previous").exists()
    for name in result.models:
        assert len(before[name]) == 7 and losses(folder / name)[:7] == before[name]
        assert losses(folder / name) == pytest.approx(then("results")["losses"][f"{number}/{name}"], abs=1e-4)


def test_its_finished_run_and_sweep_are_not_trained_again(program, capsys):
    before = snapshot(Path("then/reports").rename("reports"))
    result = run(program["EVERY_MODEL"], report=False)
    swept = sweep(Config(**program["SIZES"], models="gltmn,lstm"), "damping=0.1,0.2", seeds=0, report=False)
    now = snapshot("reports")
    assert {path.name for path in now.keys() ^ before.keys()} == {"quote.json", "text.json"}
    assert "from gltmn 0.1.0, whose" not in capsys.readouterr().err
    assert {path.name for path in now.keys() & before.keys() if now[path] != before[path]} == {
        "sweep.json",
        "results.csv",
    }
    assert swept.table["perplexity"].notna().all() and list(result.models) == then("results")["models"]
    assert program["look_at"](Run(result.path)) == then("results")["shapes"]


def test_every_parameter_has_its_default_and_its_flag():
    assert (then("parameters") | {"modules": "auto"}).items() <= asdict(Config()).items()
    assert Config().resolved().modules == "lstm"
    for name in then("parameters"):
        assert getattr(_parser().parse_args(["run", f"--{name.replace('_', '-')}", "1"]), name) == "1"
