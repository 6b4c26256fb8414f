"""Late and missing labels, new classes, the scores of a classifier, and predictions.csv."""

from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import cohen_kappa_score, f1_score

from gltmn import build
from gltmn.catalogue import model_names, resolve
from gltmn.data.stream import make_stream
from gltmn.evaluation.widening import widened, with_classes
from gltmn.experiment import Config, Plan, run
from gltmn.extend import Learner, model
from gltmn.models.contextual import Contextual
from gltmn.training import learn_online

SIZES = {"hidden": 8, "stm": 2, "max_modules": 4, "period": 60, "lr": 0.03, "device": "cpu"}
MODELS = [name for name in model_names("examples") if not name.startswith("independent")]


def rows(count=250, gaps=False):
    random = np.random.default_rng(0)
    x = random.normal(size=(1000, 2)).round(3)
    y = np.where(x[:, 0] > 1, "=top", np.where((x[:, 1] > 0) ^ (np.arange(1000) // 100 % 2 > 0), "up", "down"))
    table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y.astype(object)})[:count]
    if gaps:  # at the start, here and there, for whole batches, and at the end
        table.loc[[0, 1, 7, 33, 34, *range(58, 105), *range(count - 45, count)], "y"] = None
    return table


def saved(table, **parameters):
    table.to_csv("table.csv", index=False)
    return Config(**SIZES | parameters, corpus="table.csv", target_field="y")


def files(folder):
    found = [*Path(folder).rglob("*.jsonl"), *Path(folder).rglob("predictions.csv")]
    return {path.relative_to(folder): path.read_bytes() for path in found}


class Spy(Learner):
    """Notes the inputs of each call, and the targets that it is given."""

    def __init__(self):
        self.taught = []

    def predict(self, inputs):
        self.inputs = inputs
        return torch.zeros(len(inputs), 1, 3).log_softmax(2)

    def learn(self, targets):
        self.taught += zip(self.inputs[:, 0].tolist(), targets[:, 0].tolist(), strict=True)


@pytest.mark.parametrize("delay", [0, 1, 19, 20, 47, 400])
def test_each_label_is_learned_once_and_as_soon_as_it_is_due(delay):
    stream, spy = make_stream(saved(rows(gaps=True), label_delay=delay)), Spy()
    pairs = [pair for one in stream for pair in zip(one.inputs[:, 0].tolist(), one.targets[:, 0].tolist(), strict=True)]
    for index, _ in enumerate(learn_online(spy, stream)):
        due = max(0, min(20 * (index + 1), 250) - delay)
        assert spy.taught == [pair for pair in pairs[:due] if pair[1] >= 0]


def test_no_prediction_depends_on_a_label_that_is_not_due():
    table, delay, changed = rows(150), 25, 70
    first = run(saved(table, models=MODELS, label_delay=delay, out="first"), report=False)
    table.loc[changed:, "y"] = table.loc[changed:, "y"].replace({"up": "down", "down": "up"})
    second = run(saved(table, models=MODELS, label_delay=delay, out="second"), report=False)
    for name in MODELS:
        before, after = (one[name].predictions for one in (first, second))
        assert before[: changed + delay + 1].equals(after[: changed + delay + 1]) and not before.equals(after), name
        assert before["predicted"].isna().tolist() == [row <= delay for row in range(150)]


@pytest.mark.parametrize("delay", [0, 27])
def test_a_run_with_gaps_resumes_exactly_and_logs_every_batch(delay):
    config = saved(rows(gaps=True), models="last-label,gltmn,gltmn-recall,gltmn-hybrid", label_delay=delay)
    config = replace(config, models=[name for name in config.model_names if name in MODELS])
    whole = run(replace(config, out="whole"), report=False)
    for batches in (1, 3, 4):
        with (plan := Plan(replace(config, out="broken"))).locked():
            for label in plan.models:
                with closing(plan.steps(label)) as steps:
                    list(islice(steps, batches))
    broken = run(replace(config, out="broken"), report=False)
    assert files("broken") == files("whole")
    assert broken.table().iloc[:, :-1].equals(whole.table().iloc[:, :-1])
    assert [len(whole[name].weights) for name in ("gltmn", "gltmn-recall")] == [13, 13]
    assert whole["gltmn-recall"].contexts["heard"].map(len).tolist() == [20] * 12 + [10]


@pytest.mark.parametrize("settings", [{}, {"label_delay": 5}, {"previous_label": False}])
def test_the_scores_are_those_of_the_predictions(settings):
    table = rows(gaps=True)
    result = run(saved(table, models="majority,last-label,network", **settings), report=False)
    known, repeated = table["y"].notna(), result["last-label"].metrics["accuracy"]
    for stored in result.models.values():
        true, given = table["y"][known], stored.predictions["predicted"][known].fillna("none")
        accuracy = (true == given).mean()
        assert [stored.metrics[name] for name in ("accuracy", "kappa", "kappa_temporal", "macro_f1")] == pytest.approx(
            [
                accuracy,
                cohen_kappa_score(true, given),
                (accuracy - repeated) / (1 - repeated),
                f1_score(true, given, labels=true.unique(), average="macro"),
            ]
        )
    assert list(result.table())[:4] == ["accuracy", "kappa", "kappa_temporal", "macro_f1"]


def test_predictions_have_each_rows_number_and_time_and_no_class_from_the_future():
    table = rows(90).assign(day=pd.date_range("2024-01-01", periods=90)[::-1].strftime("%Y-%m-%d"))
    table.loc[5, "y"] = "007"

    @model("eager", reads=())
    class Eager(Learner):
        def __init__(self, spec):
            self.log_p = torch.arange(spec.vocabulary).float().log_softmax(0)

        def predict(self, inputs):
            return self.log_p.expand(len(inputs), 1, -1)

        def learn(self, targets):
            pass

    stored = run(saved(table, models="eager", time_field="day"), report=False)["eager"]
    found = stored.predictions
    assert list(found) == ["row", "time", "predicted", "probability", "context"]
    assert found["row"].tolist() == list(range(90))[::-1] and found["time"].tolist() == sorted(table["day"])
    assert found["row"][found["predicted"] == "007"].tolist() == [4, 3, 2, 1, 0]
    assert found["probability"][1] == 1 and found["context"].isna().all()
    text = (stored.path / "predictions.csv").read_text()
    assert ",'007," in text and ",=top" not in text


def test_targets_at_the_end_may_be_filled_in_later():
    table = rows()
    run(saved(table, models="network", out="whole"), report=False)
    run(saved(table.assign(y=table["y"].where(table.index < 170)), models="network", out="later"), report=False)
    run(saved(table, models="network", out="later"), report=False)
    assert files("later") == files("whole")


@pytest.mark.parametrize("previous_label", [True, False])
@pytest.mark.parametrize("name", model_names("examples"))
def test_every_model_can_be_widened(name, previous_label):
    wide = replace(resolve(Config(level="class", **SIZES), name), features=(8,), previous_label=previous_label)
    narrow = with_classes(wide, 4, 2)
    old, new, generator = narrow.build(2, 1), wide.build(4, 1), torch.Generator().manual_seed(0)
    for learner in (old, new) if wide.entry.oracle else ():
        learner.reveal(0)
    for batch in range(14):
        x = torch.randn(20, 1, *narrow.features, generator=generator)
        y = (x[..., 0] > 0).long() ^ (batch // 10)
        if previous_label:
            x[..., -2:] = torch.eye(2)[y.roll(1)]
        old.predict(x)
        old.learn(y)
    new.load_state_dict(widened(old.state_dict(), wide, 2, 4))
    now = new.predict(torch.nn.functional.pad(x, (0, 2 * previous_label)))[..., :2]
    assert (now.argmax(2) == old.predict(x).argmax(2)).float().mean() >= 0.9


def test_a_new_class_in_appended_rows_widens_the_stored_model(capsys):
    @model("packed", reads=())
    class Packed(Learner):
        def __init__(self, spec):
            self.pairs = torch.ones(2 * spec.vocabulary)

        def predict(self, inputs):
            return self.pairs[::2].log_softmax(0).expand(len(inputs), 1, -1)

        def learn(self, targets):
            pass

        def state_dict(self):
            return {"pairs": self.pairs}

        def load_state_dict(self, state):
            self.pairs = state["pairs"]

    table = rows(500)
    table.loc[(table.index > 205) & (table["a"] < 0), "y"] = "low"
    table.loc[[490], "y"] = "last"
    config = saved(table[:205], models="network,packed", out="run")
    before = run(config, report=False)["network"].log["loss"][:10]
    for count in (210, 480, 500):
        learned = []
        result = run(saved(table[:count], models=config.models, out="run"), report=False, callback=learned.append)
        assert min(step.index for step in learned if step.model == "network") >= 10
    assert result["network"].log["loss"][:10].equals(before) and "packed starts over" in capsys.readouterr().err
    late = result["network"].predictions["predicted"][400:]
    assert (late[table["y"][400:] == "low"] == "low").mean() > 0.7
    assert run(config, report=False).reused == ["network", "packed"]


def test_a_built_model_takes_no_input_for_a_label_unless_it_is_told():
    inputs = torch.eye(3)[[2, 1]][:, None]
    assert build("last-label", vocabulary=3, features=(3,)).predict(inputs).argmax(2).tolist() == [[0], [0]]
    for told in (False, True):
        state = build("network", vocabulary=3, features=(3,), previous_label=told, device="cpu").state_dict()
        assert any("stay" in name for name in state) == told


def test_a_learner_that_takes_several_batches_at_once_logs_each_and_resumes(monkeypatch):
    monkeypatch.setattr(Contextual, "rows_at_once", 80)
    table = rows(450, gaps=True)
    whole = run(saved(table, models="gltmn-hybrid", out="whole"), report=False).first
    plan = Plan(saved(table[:230], models="gltmn-hybrid", out="broken"))
    with plan.locked(), closing(plan.steps("gltmn-hybrid")) as steps:
        next(steps)
    for count in (230, 450):
        run(saved(table[:count], models="gltmn-hybrid", out="broken"), report=False)
    assert files("broken") == files("whole") and len(whole.log) == len(whole.weights) == 23
    assert (whole.predictions["predicted"] == table["y"])[table["y"].notna()].mean() == pytest.approx(
        whole.metrics["accuracy"]
    )
    assert whole.log["loss"].isna().tolist() == table["y"].isna().groupby(table.index // 20).all().tolist()
