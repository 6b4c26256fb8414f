"""Learners in a loop of one's own: dropout and BatchNorm, bad batches, and copies."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from learners import CPU, MODEL_NAMES, build, patterns, train
from torch import nn
from torch.testing import assert_close

import gltmn
from gltmn.core.seeding import seeded
from gltmn.core.state import flatten
from gltmn.errors import InputError
from gltmn.experiment import Config, run
from gltmn.extend import NetworkLearner, model, module_kind
from gltmn.kernels.simd import plain_path


class Normed(nn.Module):
    """A frozen encoder, then BatchNorm, and dropout that is no layer."""

    def __init__(self, spec=None):
        super().__init__()
        self.encoder = nn.BatchNorm1d(4).eval().requires_grad_(False)
        self.norm, self.last = nn.BatchNorm1d(4), nn.Linear(4, 4)

    def forward(self, inputs):
        x = self.norm(self.encoder(inputs.flatten(0, -2)[:, :4]))
        return self.last(nn.functional.dropout(x, 0.1, self.training)).view(*inputs.shape[:-1], 4)


def with_optimiser(network):
    return NetworkLearner(network, torch.optim.Adam(network.parameters(), 0.05))


def from_parts(name, make, **changes):
    module_kind("mine")(lambda spec: make())
    return gltmn.build(name, vocabulary=4, features=(4,), modules="mine", lr=0.05, device="cpu", **changes)


AROUND = {
    "recall": lambda make: gltmn.recall(make, classes=4, lr=0.05),
    "NetworkLearner": lambda make: with_optimiser(make()),
    "gltmn": lambda make: from_parts("gltmn", make, stm=2, max_modules=3, period=400),
    "gltmn-recall": lambda make: from_parts("gltmn-recall", make, iterations=2),
}


def examples(batches):
    inputs = 3 * torch.randn(batches, 32, 1, 4, generator=torch.Generator().manual_seed(0)) + 5
    return [(x, x.argmax(2)) for x in inputs]


def state_of(learner):
    return {name: tensor.clone() for name, tensor in flatten(learner.state_dict()).items()}


@pytest.mark.parametrize("name", AROUND)
def test_a_rows_prediction_depends_neither_on_its_neighbours_nor_on_dropout(name):
    torch.manual_seed(0)
    made = []
    learner = AROUND[name](lambda: made.append(Normed()) or made[-1])
    train(learner, examples(40))
    x = torch.cat([x for x, _ in examples(10)])
    together, one_class = learner.predict(x).clone(), x.argmax(2)[:, 0] == 2
    assert_close(learner.predict(x[one_class]), together[one_class], atol=1e-4, rtol=1e-4)
    assert (together[one_class].argmax(2) == 2).float().mean() > 0.85
    assert_close(learner.predict(x[:1]), together[:1], atol=1e-4, rtol=1e-4)
    learner.learn(x[:1].argmax(2))
    assert not torch.equal(learner.predict(x), together)
    assert all(net.training and not net.encoder.training and not net.encoder.num_batches_tracked for net in made)
    assert any(net.norm.running_mean.min() > 3 for net in made)


@pytest.mark.parametrize("name", ["recall", "NetworkLearner"])
@pytest.mark.parametrize(
    ("layer", "passes"), [(nn.ReLU(), 1), (nn.Dropout(0.0), 1), (nn.Dropout().eval(), 1), (nn.Dropout(), 2)]
)
def test_only_a_network_that_needs_a_second_pass_pays_for_one(name, layer, passes):
    calls = []
    with layer.register_forward_hook(lambda *_: calls.append(1)):
        train(AROUND[name](lambda: nn.Sequential(nn.Linear(4, 4), layer)), examples(1))
    assert len(calls) == passes


def test_the_second_pass_takes_the_step_that_plain_training_would():
    def make():
        return nn.Sequential(nn.Linear(4, 4, bias=False), nn.BatchNorm1d(4))

    learner = gltmn.recall(make, classes=4, contexts=1, lr=0.01)
    plain = deepcopy(ours := learner.own[0][0].net)
    optimiser = torch.optim.Adam(plain.parameters(), 0.01)
    for x, y in examples(5):
        learner.predict(x[:, 0])
        learner.learn(y[:, 0])
        optimiser.zero_grad()
        nn.functional.cross_entropy(plain(x[:, 0]), y[:, 0]).backward()
        nn.utils.clip_grad_norm_(plain.parameters(), 1.0)
        optimiser.step()
    assert_close(ours.state_dict(), plain.state_dict(), atol=1e-4, rtol=1e-4)


def test_a_batchnorm_that_keeps_no_statistics_is_refused():
    with pytest.raises(InputError, match="track_running_stats"):
        gltmn.recall(lambda: nn.BatchNorm1d(4, track_running_stats=False), classes=4).predict(torch.ones(3, 4))


def test_a_run_on_examples_accepts_batchnorm():
    module_kind("normed")(Normed)
    model("mine")(lambda spec: with_optimiser(Normed()))
    x = np.random.default_rng(0).normal(size=(801, 4)).astype(np.float32)
    config = Config(models="gltmn-recall,mine", modules="normed", lr=0.05, device="cpu")
    assert (run(config, stream=(x, x.argmax(1)), report=False).table()["accuracy"] > 0.7).all()


def on_examples(name):
    return AROUND[name](Normed) if name in AROUND else gltmn.build(name, vocabulary=4, features=(4,), device="cpu")


@pytest.mark.parametrize("name", [*AROUND, "replay", "gltmn-distil", "ewc", "der", "last-label"])
def test_a_bad_batch_is_refused_before_anything_changes(name):
    learner, (*earlier, (x, y)) = on_examples(name), examples(3)
    train(learner, earlier)
    before = state_of(learner)
    learner.predict(x)
    for bad in (torch.nan, torch.inf):
        with pytest.raises(InputError, match="must be finite"):
            learner.predict(x.index_fill(0, torch.tensor(5), bad))
    for targets, message in [(y + 0.5, "whole"), (y + 1, "from 0 to 3"), (y - 1, "from 0 to 3"), (y[1:], "rows")]:
        with pytest.raises(InputError, match=message):
            learner.learn(targets)
    assert_close(state_of(learner), before, atol=0, rtol=0)
    learner.learn(y.float())
    assert learner.predict(x).isfinite().all()


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_a_wrong_number_of_rows_is_named(name):
    learner, (first, (inputs, targets)) = build(name), patterns(2)
    train(learner, [first])
    with pytest.raises(InputError, match="rows"):
        learner.predict(inputs[:, :3])
    learner.predict(inputs)
    with pytest.raises(InputError, match="from 0 to 10"):
        learner.learn(targets + 1)


def check_copies(learner, batches):
    """Copies from before a batch, and from between its two steps, go on as the learner does and leave it alone."""
    *earlier, (inputs, targets), last = batches
    train(learner, earlier)
    before = deepcopy(learner)
    learner.predict(inputs)
    between, untouched = deepcopy(learner), state_of(learner)
    before.predict(inputs)
    scores = []
    for one in (before, between, learner):
        assert_close(state_of(learner), untouched, atol=0, rtol=0)
        with seeded(CPU, 0):
            one.learn(targets)
        scores.append(train(one, [last]))
    assert scores[0] == scores[1] == scores[2]


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_a_model_of_text_can_be_copied_at_any_moment(name):
    check_copies(build(name, lr=0.03), patterns(5))


def test_networks_with_dropout_and_the_plain_bank_can_be_copied():
    with plain_path():
        check_copies(build("gltmn+cache", modules="gru,lstm", dropout=0.3, iterations=2), patterns(5))


@pytest.mark.parametrize("name", AROUND)
def test_a_model_of_examples_can_be_copied_at_any_moment(name):
    check_copies(on_examples(name), examples(5))
