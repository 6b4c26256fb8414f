"""Modules of any kind, and memory policies."""

import math
from pathlib import Path
from statistics import fmean

import pytest
import torch
from helpers import TINY, losses
from learners import VOCABULARY, build, noise, patterns, train
from torch import nn
from torch.testing import assert_close

from gltmn.errors import InputError
from gltmn.experiment import Config, run
from gltmn.extend import module_kind
from gltmn.models.registry import registered
from gltmn.runs.checkpoint import load_checkpoint, save_checkpoint
from gltmn.trained import TrainedModel


class Awkward(nn.Module):
    """Tied weights, sparse gradients, an unused parameter, dropout, and a tuple for its state."""

    def __init__(self, spec):
        super().__init__()
        self.embedding, self.unused = nn.Embedding(spec.vocabulary, spec.hidden), nn.Linear(1, 1)
        self.extra, self.dropout = nn.Embedding(spec.vocabulary, spec.hidden, sparse=True), nn.Dropout(spec.dropout)
        self.lstm, self.decoder = nn.LSTM(spec.hidden, spec.hidden), nn.Linear(spec.hidden, spec.vocabulary)
        self.decoder.weight = self.embedding.weight

    def forward(self, inputs, state):
        hidden, state = self.lstm(self.dropout(self.embedding(inputs) + self.extra(inputs)), state)
        return self.decoder(hidden), state


@pytest.fixture(autouse=True)
def _registered():
    module_kind("awkward")(Awkward)


MIXED = {"modules": "awkward,gru,transformer,ngram,lstm", "stm": 5, "max_modules": 8, "policy": "fifo", "period": 400}


@pytest.mark.parametrize("kind", ["awkward", "gru", "transformer", "ngram"])
def test_each_kind_learns_alone_and_cannot_beat_noise(kind):
    scores = train(build("gltmn", modules=kind, lr=0.03), patterns(5) * 4)
    assert scores[-1] < 0.3 * scores[0]
    assert fmean(train(build("gltmn", modules=kind, iterations=2), noise(20))) > math.log(VOCABULARY) - 0.002


@pytest.mark.parametrize("model", ["gltmn+cache", "poe"])
def test_mixed_modules_are_causal(model):
    learner = build(model, dropout=0.2, **MIXED)
    train(learner, patterns(9))
    inputs = noise(1, seed=1)[0][0]
    expected = learner.predict(inputs).clone()
    predicted = learner.predict(torch.cat((inputs[:7], (inputs[7:] + 1) % VOCABULARY)))
    assert torch.equal(predicted[:7], expected[:7]) and not torch.equal(predicted[7], expected[7])


@pytest.mark.parametrize("dropout", [0, 0.3])
def test_every_kind_is_frozen_in_ltm_and_a_cycle_preserves_the_function(dropout):
    learner, frozen_kinds, probe = build("gltmn", dropout=dropout, **MIXED), set(), noise(1, seed=1)[0][0]

    def learned(slot):
        carried = ("state", "history", "batches")
        return [
            tensor.clone()
            for name, tensor in learner.bank.groups[slot].state_dict().items()
            if not name.startswith(carried)
        ]

    for batch in patterns(12):
        before = [learned(slot) for slot in range(len(learner.bank))]
        learner.memory.tokens = 0
        train(learner, [batch])
        for slot, old in enumerate(before):
            assert all(map(torch.equal, old, learned(slot))) == (slot >= 5)
        frozen_kinds |= {kind for kind, _ in learner.bank.origins[5:]}
        expected = learner.predict(probe)
        learner.manage_memory(400)
        assert learner.cycle
        assert_close(learner.predict(probe), expected, atol=1e-5, rtol=0)
    assert frozen_kinds == set(range(5))


@pytest.mark.parametrize("kind", ["lstm", "lstm,lstm,gru", "gru", "transformer", "awkward"])
def test_a_frozen_module_of_any_kind_keeps_its_dropout(kind):
    learner, probe = build("gltmn", modules=kind, dropout=0.3), noise(1, seed=1)[0][0]
    train(learner, patterns(7))
    dropped = learner.bank.forward(probe).clone()
    learner.eval()
    assert learner.memory.ltm and not any(map(torch.allclose, dropped, learner.bank.forward(probe)))


def test_a_frozen_module_keeps_its_buffers():
    @module_kind("counting")
    class Counting(Awkward):
        def __init__(self, spec):
            super().__init__(spec)
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, inputs, state):
            self.calls += self.training
            return super().forward(inputs, state)

    learner = build("gltmn", modules="counting", period=600)
    train(learner, patterns(5))
    assert [int(group.net.calls) for group in learner.bank.groups] == [5, 5, 3]


@pytest.mark.parametrize("policy", ["fifo", "random"])
def test_mixed_modules_resume_exactly(policy):
    settings, batches, broken = MIXED | {"policy": policy, "dropout": 0.2}, patterns(12), []
    learner = build("gltmn+cache", **settings)
    for start in range(0, 12, 3):
        broken += train(learner, batches[start : start + 3])
        save_checkpoint(Path("checkpoint"), learner.state_dict(), {})
        learner = build("gltmn+cache", **settings)
        learner.load_state_dict(load_checkpoint(Path("checkpoint"))[0])
    assert broken == train(build("gltmn+cache", **settings), batches)


def test_a_kind_of_your_own_gets_a_run_folder_and_an_edit_gets_another(corpus, texts):
    config = Config(**TINY | {"fragments": 16}, corpus=corpus, models="gltmn", modules="awkward,lstm")
    first = run(config)
    assert 'class="nothing"' not in first.report.read_text(encoding="utf-8")
    assert TrainedModel(first["gltmn"].path).score(texts["one"][:500]) < 3

    @module_kind("awkward")
    class Edited(Awkward):
        def forward(self, inputs, state):
            return super().forward(inputs, None)

    assert losses(run(config, report=False)["gltmn"].path) != losses(first["gltmn"].path)
    with pytest.raises(InputError, match="the registered code has changed"):
        run(Config(**config.changes(), out=first.path))
    del registered["module", "awkward"]
    with pytest.raises(InputError, match="must first be registered"):
        TrainedModel(first["gltmn"].path)


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda self, inputs, state: Awkward.forward(self, inputs.flip(0), state), "not causal"),
        (lambda self, inputs, state: Awkward.forward(self, inputs, state)[0], r"must return \(logits, state\)"),
        (lambda self, inputs, state: (Awkward.forward(self, inputs, None)[0], {}), "a tuple of tensors or None"),
    ],
)
def test_a_bad_kind_is_refused_before_anything_is_written(forward, message, corpus):
    module_kind("bad")(type("Bad", (Awkward,), {"forward": forward}))
    with pytest.raises(InputError, match=message):
        run(Config(**TINY, corpus=corpus, modules="bad"))
    assert not Path("reports").exists()
