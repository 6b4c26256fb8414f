"""A model that is sure and wrong recovers, and one that truly diverges is shown."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY

import gltmn
from gltmn.errors import DivergedError
from gltmn.experiment import Config, run
from gltmn.extend import Learner, model
from gltmn.mixers.weights import NewtonWeights, combine
from gltmn.report.content import findings
from gltmn.report.export import experiment_of, tables
from gltmn.runs.folder import Run


def test_a_newton_step_where_the_model_is_sure_and_wrong_is_short_and_helps():
    weights = NewtonWeights(1, damping=1.0, normalize=False, seed=0, device=torch.device("cpu"), bounded=True)
    weights.load_state_dict({"raw": torch.tensor([0.5])})
    logits, targets = torch.tensor([20.0, -20.0]).repeat(1, 20, 1), torch.ones(20, dtype=torch.long)
    weights.fit(logits, targets, combine(weights.current()[:, None], logits).softmax(1), None)
    assert weights.current().item() == pytest.approx(-0.5, abs=0.01)


def test_the_papers_model_is_never_absurdly_sure_when_classes_come_in_turn():
    torch.manual_seed(0)
    learner, centres, losses = gltmn.build("gltmn", vocabulary=6, features=[1, 20, 20]), torch.rand(6, 1, 20, 20), []
    for batch in range(150):
        y = torch.randint(2, (20, 1)) + 2 * (batch // 50)
        log_p = learner.predict(centres[y] + 0.3 * torch.randn(20, 1, 1, 20, 20))
        losses.append(-log_p.gather(2, y[..., None]).mean().item())
        learner.learn(y)
    assert max(losses) < 15 and max(losses[-10:]) < 0.2


def wrong_in(batches, by):
    class Wrong(Learner):
        def __init__(self, spec):
            self.seen = 0

        def predict(self, inputs):
            return torch.tensor([0.0, -by if self.seen in batches else 0]).log_softmax(0).expand(len(inputs), 1, 2)

        def learn(self, targets):
            self.seen += 1

    model("wrong")(Wrong)
    return np.zeros((400, 1)), np.arange(400) % 2, np.arange(400) // 100 % 2


def test_one_very_wrong_batch_is_not_divergence():
    result = run(Config(models="wrong"), stream=wrong_in([15], 1e9), report=False)
    assert result["wrong"].log["loss"].max() > 1e8 and math.isfinite(result["wrong"].metrics["perplexity"])
    assert max(map(len, result.summary().splitlines()[:3])) < 120


def test_a_model_that_stays_hopeless_leads_the_report_and_keeps_its_row():
    with pytest.raises(DivergedError, match="over 100 for 10 batches"):
        run(Config(models="wrong,majority", out="run"), stream=wrong_in(range(5, 20), 1e3))
    assert '<p class="lead">wrong diverged in run' in Path("run/report.html").read_text(encoding="utf-8")
    cells = dict(tables(experiment_of([Run("run")]), "ci"))["results"]["Accuracy"]
    assert cells["wrong"].note == "(diverged)" and cells["majority"].mean == "0.500"


def test_the_findings_say_when_nothing_beats_the_majority():
    random = np.random.default_rng(0)
    rare = random.normal(size=(600, 2)), random.random(600) < 0.03
    result = run(Config(models="network,last-label,majority", hidden=TINY["hidden"]), stream=rare, report=False)
    assert result["majority"].metrics["accuracy"] == pytest.approx(1 - rare[1].mean())
    assert findings(result.models)[0].startswith("No model beats majority")
    assert "The whole stream counts for accuracy, kappa, kappa_temporal and macro_f1, and" in result.summary()
