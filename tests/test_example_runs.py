"""Runs on tables and arrays go through the one loop, with its checks."""

from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import losses

from gltmn.catalogue import model_names
from gltmn.data.examples import example_stream
from gltmn.errors import InputError
from gltmn.experiment import Config, Plan, run, with_examples
from gltmn.extend import Learner, model
from gltmn.training import score

SIZES = {"hidden": 8, "stm": 2, "max_modules": 4, "period": 100, "lr": 0.03, "device": "cpu"}
MODELS = model_names("examples")


def examples(count=410, shape=(4,)):
    """Two contexts take turns every 100 examples, and give the sign of the first feature opposite labels."""
    x, context = np.random.default_rng(0).normal(size=(1000, *shape))[:count], np.arange(count) // 100 % 2
    return x, (x.reshape(count, -1)[:, 0] > 0) ^ context, context


def table(count=410):
    x, y, context = examples(count)
    pd.DataFrame(x).add_prefix("x").assign(y=y, season=context).to_csv("table.csv", index=False)
    return Config(**SIZES, corpus="table.csv", target_field="y", label_field="season")


def results(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*.jsonl")}


def stop_after(plan, batches):
    with plan.locked():
        for label in plan.models:
            with closing(plan.steps(label)) as steps:
                list(islice(steps, batches))


class Sign(Learner):
    """Says 1 where the first feature is positive, or else reads the label that the next row holds."""

    def __init__(self, spec, cheats=False):
        self.cheats = cheats

    def predict(self, inputs):
        guess = inputs.roll(-1, 0)[..., -2:].argmax(2) if self.cheats else (inputs[..., 0] > 0).long()
        return torch.nn.functional.one_hot(guess, 2).float().log_softmax(2)

    def learn(self, targets):
        pass


def test_accuracy_is_the_share_of_examples_that_were_right():
    model("sign", reads=())(Sign)
    x, y, context = examples()
    result = run(Config(models="sign,last-label", previous_label=True), stream=(x, y, context), report=False)
    metrics = result["sign"].metrics
    assert list(result.table())[4:7] == ["accuracy_at_switch", "perplexity", "ppl_at_switch"]
    assert [metrics["accuracy"], metrics["accuracy_at_switch"]] == pytest.approx([210 / 410, 110 / 210])
    assert result.by_class("accuracy").loc["sign"].tolist() == [1, 0]
    assert result["last-label"].metrics["accuracy"] == pytest.approx(np.mean(y == [0, *y[:-1]]))
    alone = score(Sign(None), example_stream((x, y)))
    assert alone["accuracy"] == metrics["accuracy"] and alone["accuracy_at_switch"] is None


def test_a_dataset_is_the_same_run_as_its_arrays_and_gets_suitable_models(capsys):
    x, y, _ = examples(120, (1, 3, 3))
    first = run(Config(**SIZES), stream=(x, y), report=False)
    again = run(Config(**SIZES), stream=torch.utils.data.TensorDataset(*map(torch.tensor, (x, y))), report=False)
    assert {"last-label", "network", "replay"} < {*first.models} and again.reused == list(first.models)
    assert first.footprint().loc["gltmn"].gt(0).all() and first["gltmn-recall"].config["parts"]["tracker"]
    assert "120 examples; 2 classes" in (said := capsys.readouterr().err) and "Warning" not in said
    assert "gltmn-recall has tracker: " in said
    assert run(Config(**SIZES, models="network"), stream=(x, 1 - y), report=False).path != first.path


def test_reading_a_later_rows_label_is_refused():
    model("sign", reads=(), cheats=True)(Sign)
    with pytest.raises(InputError, match="not causal"):
        run(replace(table(), models="sign"))
    assert not Path("reports").exists()


def test_no_model_predicts_noise():
    x, _, context = examples(1000)
    noise = np.random.default_rng(1).integers(2, size=1000)
    found = run(Config(**SIZES, models=MODELS), stream=(x, noise, context), report=False).table()
    assert found["accuracy"].between(0.44, 0.56).all() and (found["perplexity"] > 1.97).all()


def test_every_model_resumes_on_arrays():
    config, arrays = Config(**SIZES, models=MODELS, dropout=0.2, out="broken"), examples(shape=(1, 2, 2))
    stop_after(Plan(with_examples(config, arrays)), 7)
    for out in ("broken", "whole"):
        run(replace(config, out=out), stream=arrays, report=False)
    assert results("broken") == results("whole") and len(losses("whole/gltmn")) == 21


def test_stops_and_appended_rows_give_the_run_of_the_whole_table():
    run(replace(table(), models=MODELS, out="whole"), report=False)
    run(config := replace(table(150), models=MODELS), report=False)
    table(300)
    stop_after(Plan(config), 3)
    table()
    assert results(run(config, report=False).path) == results("whole")
