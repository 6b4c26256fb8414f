"""`gltmn.GLTMN` and `gltmn.build`, in a loop of one's own."""

import copy

import pytest
import torch
from torch import nn

import gltmn
from gltmn.errors import InputError


def network():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.3), nn.Linear(8, 2))


class Recurrent(nn.GRUCell):
    def forward(self, inputs, state):
        return (after := super().forward(inputs, state)), after


def new(make=network):
    return gltmn.GLTMN(make, stm=2, max_modules=4, period=100, lr=0.02, weight_steps=2)


def train(model, batches, seed=0):
    torch.manual_seed(seed)
    for x in torch.randn(batches, 20, 4).to(model.weights):
        log_p = model.predict(x)
        model.learn(x[:, 0] > 0)
    return log_p


def test_a_row_depends_neither_on_its_neighbours_nor_on_dropout():
    train(model := new(), 40)
    x = torch.randn(200, 4)
    together, of_one_class = model.predict(x), x[:, 0] > 0
    assert torch.equal(together, model.predict(x)) and torch.equal(together, model.eval().predict(x))
    assert (together.argmax(1) == of_one_class).float().mean() > 0.9
    torch.testing.assert_close(model.predict(x[of_one_class]), together[of_one_class])
    torch.testing.assert_close(model.train().predict(x[:1]), together[:1])
    model.learn(torch.tensor([1]))


def test_a_frozen_encoder_keeps_its_mode_and_its_statistics():
    encoder = nn.BatchNorm1d(4).eval().requires_grad_(False)
    train(model := new(lambda: nn.Sequential(encoder, network())), 12)
    assert all(not one.network[0].training and not one.network[0].running_mean.any() for one in model.modules)


def test_bad_input_is_refused_before_anything_changes():
    train(model := new(), 3)
    twin, x = copy.deepcopy(model), torch.ones(2, 4)
    with pytest.raises(InputError, match="finite"):
        model.predict(x * torch.nan)
    model.predict(x)
    for targets, problem in (([0.7, 1], "whole numbers"), ([0, 2], "whole numbers"), ([0], "rows")):
        with pytest.raises(InputError, match=problem):
            model.learn(torch.tensor(targets))
    assert torch.equal(train(model, 3), train(twin, 3))


@pytest.mark.parametrize("make", [network, lambda: Recurrent(4, 2)])
def test_a_grown_model_goes_on_from_its_state_or_a_copy(make):
    train(model := new(make), 7)
    torch.save(model.state_dict(), "state.pt")
    (restored := new(make)).load_state_dict(torch.load("state.pt"))
    model.predict(torch.zeros(20, 4))
    twin, doubled = copy.deepcopy(model), copy.deepcopy(model).to(torch.double)
    expected = train(model, 9)
    assert torch.equal(train(restored, 9), expected) and torch.equal(train(twin, 9), expected)
    assert train(doubled, 9).dtype == torch.double and len(doubled.modules) == 4


@pytest.mark.parametrize(
    ("keywords", "warning"),
    [
        ({"lam": 5000}, "lam has no effect: it is a parameter of a run"),
        ({"features": [3], "rows": 4}, "rows has no effect on examples"),
        ({"tracker": "loss"}, "tracker has no effect on gltmn"),
    ],
)
def test_build_says_which_keyword_makes_no_difference(keywords, warning, capsys):
    gltmn.build("gltmn", vocabulary=5, hidden=4, **keywords)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"Warning: {warning}")


def test_build_refuses_a_value_that_is_given_twice():
    with pytest.raises(InputError, match="given twice"):
        gltmn.build("gltmn(lr=0.1)", vocabulary=5, lr=0.2)
