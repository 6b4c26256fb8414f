"""Probes measure forgetting, and change nothing. Footprints are counted for every model."""

from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TINY, losses
from learners import MODEL_NAMES

from gltmn.catalogue import Model
from gltmn.data.corpus import Corpus
from gltmn.data.stream import Stream, make_stream
from gltmn.errors import InputError
from gltmn.evaluation.probes import Prober
from gltmn.experiment import Config, Plan, run
from gltmn.extend import LSTM, Learner, NetworkLearner, model

PROBED = {"probe_every": 1200, "probe_tokens": 100}
PLAIN = [name for name in MODEL_NAMES if "+" not in name and "large" not in name]


def test_training_is_the_same_bit_for_bit(corpus):
    settings = TINY | {"corpus": corpus, "dropout": 0.2, "models": [*PLAIN, "gltmn+cache"]}
    plain, probed = (run(Config(**settings, **more), report=False) for more in ({}, PROBED))
    for name, one in probed.models.items():
        assert losses(one.path) == losses(plain[name].path)
        assert list(one.probes.index) == [0, 6, 12, 18] and (one.probes.iloc[-1] < one.probes.iloc[0]).all()
    assert "forgetting" not in plain.table() and (probed.table()["forgetting"] >= 0).all()

    size = plain.footprint()
    assert size.notna().all(axis=None) and size.loc["ngram", "flops_per_token"] == 0
    assert (
        size.loc["plastic", "parameters"] == size.loc["gltmn", "parameters"] == 4 * (size.loc["lstm", "parameters"] + 1)
    )
    assert (
        size.loc["lstm", "flops_per_token"]
        < size.loc["gltmn", "flops_per_token"]
        < size.loc["plastic", "flops_per_token"]
    )
    assert size.loc["independent", "flops_per_token"] == size.loc["lstm", "flops_per_token"]


def test_an_lstm_forgets_and_the_oracle_does_not(corpus):
    settings = {"schedule": "one:6000,two:8000", "probe_every": 2000, "lr": 0.03, "models": "lstm,independent"}
    result = run(Config(**TINY | settings, corpus=corpus))
    table, lstm = result.table(), result["lstm"]
    assert table.loc["lstm", "forgetting"] > 0.3 and table.loc["lstm", "backward_transfer"] < -0.3
    assert table.loc["independent", ["backward_transfer", "forward_transfer"]].tolist() == [0, 0]
    assert result.by_class("forgetting").loc["lstm", "one"] > result.by_class("forgetting").loc["lstm", "two"]

    saved = pd.read_csv(lstm.path / "probes.csv")
    assert list(saved) == ["batches", "tokens", "class", "loss"] and saved["tokens"].max() == 14_000
    assert np.allclose(saved.pivot(index="batches", columns="class", values="loss"), lstm.probes)
    assert "<h2>Forgetting</h2>" in result.report.read_text(encoding="utf-8")


@pytest.mark.parametrize("layout", [{}, {"blur": 300}, {"schedule": "a:2000,b:500,a:700"}])
def test_held_out_text_is_in_no_batch(layout):
    numbers = {name: "".join(f"{name}{n}{chr(10) if n % 50 == 49 else ' '}" for n in range(5000)) for name in "ab"}
    settings = TINY | {"corpus": numbers, "level": "word", "top_words": 6000} | layout
    stream, unprobed = make_stream(Config(**settings, **PROBED)), make_stream(Config(**settings))
    read = {token for batch in stream for token in torch.cat((batch.inputs, batch.targets)).flatten().tolist()}
    for name, text in zip("ab", stream.held_out(110), strict=True):
        words = set(text.flatten().tolist()) - {stream.vocabulary.newline}
        assert not words & read and {stream.vocabulary.tokens[word][0] for word in words} == {name}
    assert stream.digest() == unprobed.digest()


def test_probes_resume(corpus):
    whole, broken = (Config(**TINY, **PROBED, corpus=corpus, models="gltmn", out=out) for out in ("whole", "broken"))
    for batches in (1, 5, 7):
        with (plan := Plan(broken)).locked(), closing(plan.steps("gltmn")) as steps:
            list(islice(steps, batches))
    run(whole, report=False), run(broken, report=False)
    assert Path("whole/gltmn/probes.csv").read_bytes() == Path("broken/gltmn/probes.csv").read_bytes()


def test_fast_weights_adapt_on_the_copy_and_modules_do_not(corpus, monkeypatch):
    plan = Plan(Config(**TINY, **PROBED, corpus=corpus, models="gltmn"))
    prober, copies, build = Prober(plan.models["gltmn"], plan.stream), [], Model.build
    learner = prober.model.build(len(plan.stream.vocabulary), 2)
    monkeypatch.setattr(Model, "build", lambda *arguments: copies.append(build(*arguments)) or copies[-1])
    prober(learner, 0)
    assert torch.equal(copies[0].bank.slots["decoder"], learner.bank.slots["decoder"])
    assert not torch.equal(copies[0].mixer.current(), learner.mixer.current())


def test_a_learner_with_no_state_is_probed_on_a_stream_of_your_own(texts):
    @model("unigram", reads=())
    class Unigram(Learner):
        def __init__(self, spec):
            self.counts = torch.ones(spec.vocabulary)

        def predict(self, inputs):
            self.counts = self.counts + 0.01 * torch.rand(())  # which a probe must not leave behind
            return (self.counts / self.counts.sum()).log().expand(*inputs.shape, -1)

        def learn(self, targets):
            self.counts = 0.5 * self.counts + targets.flatten().bincount(minlength=len(self.counts))

    stream = Stream(Corpus.from_texts(texts), [0, 1], [12, 12])
    plain, probed = (run(Config(models="unigram", **more), stream=stream, report=False) for more in ({}, PROBED))
    assert losses(plain["unigram"].path) == losses(probed["unigram"].path)
    assert probed["unigram"].metrics["forgetting"] > 0.3 and probed["unigram"].metrics["parameters"] is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"corpus": ["one document", "another"]}, "documents and examples do not have"),
        ({"probe_tokens": "1M"}, "Too little text to probe"),
        ({"probe_every": 10}, "under one batch"),
        ({"corpus": "words", "languages": "en,fr", "lam": "400k", "probe_every": 200}, "at least 240"),
    ],
)
def test_probes_that_cannot_be_made_are_refused(changes, message, corpus):
    with pytest.raises(InputError, match=message):
        run(Config(**TINY | PROBED | {"corpus": corpus} | changes))
    assert not Path("reports").exists()


def test_a_finished_model_is_not_taken_for_a_probed_one(corpus):
    settings = TINY | {"corpus": corpus, "models": "lstm", "out": "run"}
    run(Config(**settings), report=False)
    with pytest.raises(InputError, match="probe_every was 0, and is now 1200"):
        run(Config(**settings, **PROBED))
    assert run(Config(**settings, **PROBED, retrain="lstm"), report=False)["lstm"].has_probes


def test_a_learner_that_cannot_go_on_keeps_its_results(corpus, capsys):
    @model("scheduled")
    class Scheduled(NetworkLearner):
        def __init__(self, spec):
            network, self.rates = LSTM(spec), [0.01] * 18
            super().__init__(network, torch.optim.SGD(network.parameters()))

        def after_step(self):
            self.optimiser.param_groups[0]["lr"] = self.rates.pop()

    metrics = run(Config(**TINY, corpus=corpus, models="scheduled"), report=False)["scheduled"].metrics
    assert metrics["parameters"] and metrics["flops_per_token"] is None
    assert "could not be counted: IndexError" in capsys.readouterr().err
