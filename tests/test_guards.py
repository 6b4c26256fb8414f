"""Code that looks ahead is refused."""

import threading
from functools import partial
from pathlib import Path

import pytest
import torch
from helpers import TINY
from torch import nn

from gltmn.data.stream import make_stream
from gltmn.errors import InputError
from gltmn.experiment import Config, run
from gltmn.extend import Learner, ModuleSpec, NetworkLearner, model, module_kind
from gltmn.training import learn_online, score


class Rolling(Learner):
    def __init__(self, spec, dims=None, honest_for=0):
        self.vocabulary, self.dims, self.honest_for = spec.vocabulary, dims, honest_for

    def predict(self, inputs):
        guess = inputs if self.honest_for > 0 else inputs.roll(-1, self.dims)
        return (5.0 * nn.functional.one_hot(guess, self.vocabulary)).log_softmax(2)

    def learn(self, targets):
        self.honest_for -= 1


class BothWays(nn.Module):
    """Causal until it has learned, because its head starts at zero."""

    def __init__(self, spec):
        super().__init__()
        self.embedding, self.gru = nn.Embedding(spec.vocabulary, 8), nn.GRU(8, 8, bidirectional=True)
        self.head = nn.Linear(16, spec.vocabulary)
        nn.init.zeros_(self.head.weight)

    def forward(self, inputs, state):
        return self.head(self.gru(self.embedding(inputs))[0]), None


def both_ways(spec):
    network = BothWays(spec)
    return NetworkLearner(network, torch.optim.Adam(network.parameters(), 0.01))


@pytest.fixture
def config(corpus):
    return lambda **changes: Config(**TINY | {"corpus": corpus, "models": "mine"} | changes)


@pytest.mark.parametrize(
    "make",
    [Rolling, partial(Rolling, dims=0), both_ways, partial(Rolling, honest_for=7), partial(Rolling, honest_for=17)],
)
def test_a_learner_that_looks_ahead_gets_no_result(make, config):
    stream = make_stream(config())
    with pytest.raises(InputError, match="not causal"):
        score(make(ModuleSpec(len(stream.vocabulary), 1, 1)), stream)
    model("mine")(make)
    with pytest.raises(InputError, match="mine: The learner is not causal"):
        run(config())
    assert not list(Path().rglob("metrics.json"))


@pytest.mark.parametrize("name", ["gltmn", "poe+cache", "gltmn-recall"])
def test_a_kind_that_looks_ahead_once_it_has_learned_is_refused(name, config):
    module_kind("both")(BothWays)
    with pytest.raises(InputError, match="not causal"):
        run(config(models=name, modules="both"))
    assert not Path("reports").exists()


def awkward_learner(vocabulary):
    """It changes itself and its closure in `predict`, draws random numbers, and holds what cannot be copied."""
    network, calls = nn.Sequential(nn.Embedding(vocabulary, vocabulary), nn.Dropout(0.5)), 0

    class Awkward(Learner):
        def __init__(self):
            self.optimiser, self.lock, self.bias = torch.optim.SGD(network.parameters(), 1), threading.Lock(), 0

        def predict(self, inputs):
            nonlocal calls
            calls += 1
            self.log_p = (network(inputs) / calls + self.bias).log_softmax(2)
            self.bias = self.log_p.detach().mean((0, 1)) / 2
            return self.log_p

        def learn(self, targets):
            self.optimiser.zero_grad()
            nn.functional.nll_loss(self.log_p.flatten(0, 1), targets.flatten()).backward()
            self.optimiser.step()

    return Awkward()


def hooked_learner(vocabulary):
    """Its prediction reaches it through forward hooks, by way of itself and of a closed-over list."""

    class Hooked(Learner):
        def __init__(self):
            self.network, self.outputs = nn.Embedding(vocabulary, vocabulary), (outputs := [])
            self.network.register_forward_hook(lambda *arguments: outputs.append(arguments[-1]))
            self.network.register_forward_hook(lambda *_: setattr(self, "calls", len(outputs)))

        def predict(self, inputs):
            self.network(inputs)
            return (self.outputs[-1] / self.calls).log_softmax(2)

        def learn(self, targets):
            pass

    return Hooked()


@pytest.mark.parametrize("make", [awkward_learner, hooked_learner])
def test_the_check_does_not_change_the_results(make, config):
    stream, found = make_stream(config()), []
    for checked in (False, True):
        torch.manual_seed(0)
        found.append([loss for _, loss in learn_online(make(len(stream.vocabulary)), stream, checked=checked)])
    assert found[0] == found[1]
