"""Runs, sweeps and saved models of release 2 open, are reused, and resume."""

import configparser
import json
from dataclasses import replace

import pytest
from helpers import ROOT, losses, snapshot

from gltmn.data.stream import make_stream
from gltmn.errors import InputError
from gltmn.experiment import Config, run
from gltmn.extend import LSTM, NetworkLearner, model
from gltmn.runs.folder import Run, find_runs
from gltmn.runs.identity import find_run
from gltmn.runs.migrations.files import RELEASE
from gltmn.sweep import sweep
from gltmn.trained import TrainedModel

STORED = ROOT / "tests/stored"
# Models whose algorithm has changed since. They keep what they have learned, and go on in today's way.
CHANGED = ("gltmn-recall", "gltmn-hybrid")
ARCHIVE, PROGRAM = STORED / "release-2.tar.xz", STORED / "release_2.py"


def only_those_in(folder, config):
    return replace(config, models=[name for name in config.model_names if (folder / name).exists()])


def test_runs_are_marked_with_the_version():
    (settings := configparser.ConfigParser()).read(ROOT / "settings.ini")
    assert settings["DEFAULT"]["version"] == RELEASE


def test_every_run_opens_and_is_not_written_to(then):
    before = snapshot(then / "finished")
    for result in map(Run, folders := find_runs(then / "finished")):
        assert result.table()["perplexity"].notna().all() and "was begun by gltmn 0.1.0" in result.summary()
    assert len(folders) == 8 and snapshot(then / "finished") == before


@pytest.mark.parametrize(
    ("state", "name"),
    [("stopped", name) for name in ("classes", "documents", "policy", "backbone")] + [("finished", "documents")],
)
def test_stopped_runs_resume_and_finished_ones_take_more_documents(state, name, program, restore, expected, capsys):
    folder = restore(state, name)
    before = {path.name: losses(path)[:7] for path in folder.glob("*/")}
    config = only_those_in(folder, program["RUNS"][name])
    result = run(config, report=False)
    assert result.path == folder and set(result.models) == set(before) and not (folder / "previous").exists()
    for label in result.models:
        now, whole = losses(folder / label), expected["losses"][name][label]
        assert now[:7] == before[label], label
        if label.startswith(CHANGED) and name != "classes":
            assert len(now) == len(whole) and sum(now) < 1.1 * sum(whole), label
        else:
            assert now == pytest.approx(whole, abs=2e-3), label
            assert f"{label} is from gltmn" not in capsys.readouterr().err
    assert len(run(config, report=False).reused) == len(before)


def test_finished_runs_and_a_sweep_are_reused_as_they_are(program, restore):
    folders = {name: restore("finished", name) for name in ("classes", "policy", "sweep")}
    before = snapshot("reports")
    for name in ("classes", "policy"):
        result = run(only_those_in(folders[name], program["RUNS"][name]), report=False)
        assert result.path == folders[name] and result.reused == list(result.models)
        assert result.summary().count(", by gltmn 0.1.0") == len(result.models)
    assert sweep(*program["SWEEP"], seeds=0, report=False).path == folders["sweep"]
    now = snapshot("reports")
    assert all(now[path] == before[path] for path in before if (path.parent / "config.json").exists())


def test_an_edit_since_then_is_still_refused(program, restore):
    restore("finished", "classes")

    @model("sgd", momentum=0.5)
    def sgd(spec, momentum):
        network = LSTM(spec)
        return NetworkLearner(network, program["torch"].optim.SGD(network.parameters(), 20 * spec.lr, momentum))

    with pytest.raises(InputError, match="the registered code has changed"):
        run(replace(program["RUNS"]["classes"], models="sgd"))


@pytest.mark.parametrize("metric", ["confusion", "forgetting"])
def test_its_edited_metrics_are_not_believed(metric, restore):
    path = restore("finished", "policy") / "gltmn/metrics.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {metric: 0.123}))
    with pytest.raises(InputError, match="metrics.json does not agree"):
        Run(path.parent.parent)


def test_saved_models_score_as_they_did_and_save_again(program, then, expected):
    for name, score in expected["scores"].items():
        trained, text = TrainedModel(then / "saved" / name), program["TEXTS"]["one"][:300]
        changed = name.endswith(CHANGED) or name.startswith("backbone")  # which now keeps its lookback
        assert trained.score(text) == pytest.approx(score, rel=0.1 if changed else 1e-3), name
        assert TrainedModel(trained.save(name)).score(text) == trained.score(text)


def test_a_folder_has_the_name_that_it_had_whatever_parameters_are_given():
    given = {"corpus": {"a": "ab ba\n" * 900, "b": "cd dc\n" * 900}, "level": "byte", "lam": 400, "fragments": 4}
    given |= {"preset": "paper", "seed": 3, "steps": 10, "encoding": "latin-1", "probe_every": 800, "probe_tokens": 50}
    config = Config(**given, hidden=4, shared=1, rank=2, cache_size=9)
    assert find_run(config.resolved(), make_stream(config))[0].name == "texts-lam400-paper-seed3-89dc03eb"
