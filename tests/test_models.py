"""What every model promises, and what GLTMN's memory does."""

import math
import sys
from contextlib import nullcontext
from statistics import fmean

import numpy as np
import pytest
import torch
from helpers import TINY
from learners import CPU, MODEL_NAMES, VOCABULARY, build, noise, patterns, train
from torch.testing import assert_close

from gltmn.catalogue import resolve
from gltmn.config.parameters import Config
from gltmn.core.seeding import seeded
from gltmn.experts import compiled_bank
from gltmn.experts.bank import lstm_parameters
from gltmn.experts.recurrent import LSTM
from gltmn.kernels.simd import plain_path
from gltmn.models.paper import GLTMN


@pytest.fixture(params=[nullcontext, plain_path], ids=["compiled", "as on a GPU"])
def either_path(request):
    with request.param():
        yield


@pytest.mark.parametrize(
    ("model", "changes"),
    [(model, {}) for model in MODEL_NAMES] + [("gltmn+cache", {"cache_mode": "global", "layers": 2, "solver": "adam"})],
)
@pytest.mark.parametrize("trained_for", [0, 10])
def test_later_tokens_do_not_change_earlier_predictions(model, changes, trained_for):
    learner = build(model, dropout=0.2, weight_steps=3, **changes)
    train(learner, patterns(trained_for) if trained_for else [])
    inputs = noise(1, seed=1)[0][0]

    def predict(inputs):
        with seeded(CPU, 0):
            return learner.predict(inputs).clone()

    expected = predict(inputs)
    assert_close(expected.logsumexp(2), torch.zeros(20, 10))
    for step in (1, 7, 19):
        changed = torch.cat((inputs[:step], (inputs[step:] + 1) % VOCABULARY))
        predicted = predict(changed)
        assert torch.equal(predicted[:step], expected[:step])
        assert not torch.equal(predicted[step], expected[step]) or (model == "ngram" and not trained_for)


@pytest.mark.parametrize("model", MODEL_NAMES)
def test_no_model_beats_the_entropy_of_noise(model):
    loss = fmean(train(build(model, iterations=2, lr=0.01), noise(40)))
    assert math.log(VOCABULARY) - 0.002 < loss < math.log(VOCABULARY) + 0.3


@pytest.mark.parametrize("model", MODEL_NAMES)
def test_every_model_learns_and_the_seed_decides_its_losses(model):
    batches = patterns(5) * 6
    first, again, other = (train(build(model, dropout=0.1, lr=0.05, seed=seed), batches) for seed in (0, 0, 1))
    assert first == again and (first == other) == (model == "ngram")  # counting has nothing random in it
    assert first[-1] < 0.7 * first[0]  # ewc is the slowest


def test_ltm_is_frozen_bit_for_bit_and_stm_is_not():
    learner, before, stayed = build("gltmn", dropout=0.2, iterations=2), {}, 0
    names = [name for name in learner.bank.slots if name != "state"]
    for batch in patterns(110):
        was_frozen = set(learner.memory.ltm)
        train(learner, [batch])
        tensors = [learner.by_id(learner.bank.slots[name]) for name in names]
        now = {module: [tensor[module] for tensor in tensors] for module in range(len(learner.bank))}
        for module in before:
            assert all(map(torch.equal, before[module], now[module])) == (module in was_frozen)
        stayed += len(was_frozen)
        before = now
    assert stayed > 100


@pytest.mark.parametrize("model", ["gltmn", "gltmn+cache"])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("cycles_before", [0, 1, 2, 3])  # from an empty LTM, to growth, to the limit
def test_a_cycle_preserves_the_function(model, normalize, cycles_before):
    with_cycle, without = (build(model, normalize=normalize, lr=0.02) for _ in range(2))
    *earlier, last, probe = patterns(3 * cycles_before + 4)
    for learner in (with_cycle, without):
        train(learner, earlier)
    getattr(without, "model", without).memory.period = 10**9
    for learner in (with_cycle, without):
        train(learner, [last])
    assert getattr(with_cycle, "model", with_cycle).cycle and not getattr(without, "model", without).cycle
    assert_close(with_cycle.predict(probe[0]), without.predict(probe[0]), atol=1e-5, rtol=0)


@pytest.mark.parametrize("cycles_before", [0, 1, 2, 3])
def test_a_cycle_preserves_the_function_with_dropout_on(cycles_before, monkeypatch):
    """A bank draws its masks by slot. Here they follow the modules, so that both predictions have the same ones."""
    learner, probe = build("gltmn", dropout=0.3, layers=2, lr=0.02), noise(1, seed=1)[0][0]
    train(learner, patterns(3 * cycles_before + 2))
    mask_bits = compiled_bank.mask_bits

    def bits_by_id(shape, position):
        ids = learner.memory.stm + learner.memory.ltm
        return np.stack([mask_bits(shape[1:], [module, position[-1]]) for module in ids])

    monkeypatch.setattr(compiled_bank, "mask_bits", bits_by_id)
    before = learner.predict(probe)
    learner.manage_memory(600)
    assert learner.cycle
    assert_close(learner.predict(probe), before, atol=1e-5, rtol=0)
    learner.eval()
    assert not torch.allclose(learner.predict(probe), before, atol=1e-4)


def plain_twin(tuned, values):
    """The paper's model as `gltmn.GLTMN` has it, started where the new `tuned` one is."""
    bank, networks = tuned.bank, [LSTM(tuned.bank.spec) for _ in range(tuned.modules)]
    for slot, network in enumerate(networks):
        network.load_state_dict(
            lstm_parameters({name: bank.slots[name][slot] for name in bank.names}, bank.spec.layers)
        )
    period = values["period"] if hasattr(tuned, "memory") else sys.maxsize
    shared = {name: values[name] for name in ("lr", "weight_steps", "weight_lr", "window", "clip")}
    plain = GLTMN(iter(networks).__next__, tuned.modules, values["max_modules"], period, **shared)
    plain.weights.detach().copy_(tuned.mixer.current())
    return plain


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        ("gltmn", {}),
        ("gltmn", {"clip": 0.01}),
        ("gltmn", {"stm": 3, "max_modules": 5}),
        ("gltmn", {"max_modules": None, "layers": 1}),
        ("plastic", {"weight_steps": 100}),
    ],
)
def test_the_tuned_path_gives_the_losses_of_the_plain_reference(model, changes, either_path):
    settings = TINY | {"solver": "adam", "weight_steps": 10, "weight_lr": 0.01, "layers": 2, "lr": 0.01, "window": 4}
    chosen = resolve(Config(**settings | changes), model)
    plain = plain_twin(tuned := chosen.build(VOCABULARY, classes=2), chosen.values)
    batches = [(inputs, targets // 3) for inputs, targets in patterns(30)]  # quick to learn, so that errors show
    ours, theirs = train(tuned, batches), train(plain, batches)
    assert ours == pytest.approx(theirs, abs=2e-4)
    assert ours[-1] < ours[0] - 0.1
    if model == "gltmn":
        assert {n for n, module in enumerate(plain.modules) if module.learning} == set(tuned.memory.stm)
        assert len(tuned.bank) == (chosen.parameters.max_modules or 2 + 10)


def test_the_gate_and_the_dropped_modules_get_the_gradients_of_autograd():
    learner = build("poe", dropout=0.3, layers=2, clip=1e6)
    (inputs, targets), spec = noise(1)[0], learner.bank.spec
    own = {name: learner.bank.slots[name].clone().requires_grad_() for name in learner.bank.names}
    learner.predict(inputs)

    masks = [torch.from_numpy(bits >= round(0.3 * 2**16) - 2**15) / 0.7 for bits in learner.bank._batch.bits]
    x = own["embedding"][:, inputs.flatten()] * masks[0]
    for n in range(spec.layers):
        h = c = torch.zeros(4, 10, spec.hidden)
        outputs = []
        for step in x.split(10, 1):
            i, f, g, o = (step @ own[f"w{n}"] + h @ own[f"u{n}"] + own[f"bias{n}"].sum(1, keepdim=True)).chunk(4, 2)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            outputs.append(h := o.sigmoid() * c.tanh())
        x = torch.cat(outputs, 1) * masks[n + 1]
    logits = x @ own["decoder"][:, :-1] + own["decoder"][:, -1:]
    gate = learner.mixer
    weights = gate.net["output"](gate.net["lstm"](gate.net["embedding"](inputs))[0]).flatten(0, 1)
    torch.nn.functional.cross_entropy(torch.einsum("tm,mtv->tv", weights, logits), targets.flatten()).backward()

    learner.learn(targets)  # after one step, Adam's mean is a tenth of the gradient
    for name, tensor in own.items():
        assert_close(10 * learner.bank.slots[f"{name}.mean"], tensor.grad, atol=1e-9, rtol=1e-3)
    for name, tensor in gate.net.named_parameters():
        assert_close(10 * gate.adam.means[name], tensor.grad, atol=1e-9, rtol=1e-3)


def test_a_cache_leaves_the_model_under_it_alone():
    plain, cached = build("gltmn"), build("gltmn+cache")
    for learner in (plain, cached):
        train(learner, patterns(12))
    assert_close(cached.model.state_dict(), plain.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("model", ["gltmn+cache", "replay"])
@pytest.mark.parametrize(
    ("writer", "reader", "dropout"),
    [(nullcontext, plain_path, 0.0), (plain_path, nullcontext, 0.0), (plain_path, plain_path, 0.3)],
)
def test_a_checkpoint_goes_on_with_either_bank(model, writer, reader, dropout):
    batches, changes = patterns(8), {"dropout": dropout, "layers": 2, "iterations": 2, "lr": 0.01}
    with writer():
        first = build(model, **changes)
        train(first, batches[:4])
        state = {name: tensor.clone() for name, tensor in first.state_dict().items()}
        expected = train(first, batches[4:])
    with reader():
        second = build(model, **changes)
        second.load_state_dict(state)
        assert train(second, batches[4:]) == pytest.approx(expected, abs=1e-4)
