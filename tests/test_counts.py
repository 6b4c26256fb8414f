"""What the count models promise on one row, where they learn after every token."""

import math
from pathlib import Path
from statistics import fmean

import pytest
import torch
from learners import train
from torch.testing import assert_close

from gltmn.catalogue import resolve
from gltmn.config.parameters import Config
from gltmn.runs.checkpoint import load_checkpoint, save_checkpoint

MODELS = [("ngram", {}), ("gltmn-hybrid", {}), ("gltmn-hybrid", {"modules": "lstm", "hidden": 8})]


def build(model, vocabulary=256, **changes):
    return resolve(Config(**{"rows": 1, "level": "byte", "device": "cpu"} | changes), model).build(vocabulary, 1)


def random_tokens(length, seed=0, vocabulary=16):
    return torch.randint(vocabulary, (length, 1), generator=torch.Generator().manual_seed(seed))


def batches(text, steps=200):
    return list(zip(text[:-1].split(steps), text[1:].split(steps), strict=True))


def frozen(learner):
    return {name: tensor.tolist() for name, tensor in learner.state_dict().items()}


@pytest.mark.parametrize(("model", "changes"), MODELS)
def test_later_tokens_do_not_change_earlier_predictions(model, changes):
    learner, inputs = build(model, **changes), random_tokens(200, seed=1)
    train(learner, batches(random_tokens(1001)))
    expected = learner.predict(inputs).clone()
    assert_close(expected.logsumexp(2), torch.zeros(200, 1))
    for step in (1, 70, 199):
        predicted = learner.predict(torch.cat((inputs[:step], inputs[step:] + 1)))
        assert torch.equal(predicted[:step], expected[:step]) and not torch.equal(predicted[step], expected[step])


@pytest.mark.parametrize(("model", "changes"), MODELS)
def test_it_does_not_beat_the_entropy_of_noise(model, changes):
    loss = fmean(train(build(model, **changes), batches(random_tokens(8001)))[10:])
    assert math.log(16) < loss < math.log(16) + 0.2


@pytest.mark.parametrize(("model", "changes"), MODELS)
def test_it_learns_within_a_batch(model, changes):
    text = random_tokens(50).repeat(4, 1)
    losses = -build(model, **changes).predict(text[:-1]).gather(2, text[1:, None])
    assert losses[:49].mean() > math.log(16) and losses[-50:].mean() < 0.5


@pytest.mark.parametrize(("model", "changes"), MODELS)
def test_predicting_and_saving_change_nothing(model, changes):
    plain, disturbed = build(model, **changes), build(model, **changes)
    for inputs, targets in batches(random_tokens(1001)):
        disturbed.predict(inputs + 1)
        assert torch.equal(disturbed.predict(inputs), plain.predict(inputs))
        disturbed.state_dict()
        plain.learn(targets)
        disturbed.learn(targets)
    assert frozen(disturbed) == frozen(plain)


@pytest.mark.parametrize(("model", "changes"), MODELS)
def test_advance_learns_nothing(model, changes):
    learner = build(model, **changes)
    train(learner, batches(random_tokens(1001)))
    before = frozen(learner)
    for inputs, targets in batches(random_tokens(301, seed=1), steps=100) + batches(random_tokens(4), steps=1):
        learner.predict(inputs)
        learner.advance(targets)
    changed = {name for name, value in frozen(learner).items() if value != before[name]}
    assert all({"history", "unfinished", "position", "state", "batches"} & set(name.split(".")) for name in changed)


def test_it_counts_the_targets_that_it_is_given():
    learner, inputs = build("ngram"), random_tokens(200)
    train(learner, [(inputs, inputs + 100)])
    assert learner.predict(inputs[:1]).argmax() == inputs[0] + 100


@pytest.mark.parametrize(("model", "changes"), MODELS)
def test_it_resumes_exactly_and_keeps_to_its_limit(model, changes):
    changes, text, broken = changes | {"ngram_entries": 10_000}, batches(random_tokens(6050)), []
    learner = build(model, **changes)
    for start in range(0, len(text), 7):
        broken += train(learner, text[start : start + 7])
        save_checkpoint(Path("checkpoint"), learner.state_dict(), {})
        learner = build(model, **changes)
        learner.load_state_dict(load_checkpoint(Path("checkpoint"))[0])
    assert broken == train(build(model, **changes), text)
    sizes = [len(tensor) for name, tensor in learner.state_dict().items() if name.endswith("counts.entries")]
    assert sizes and max(sizes) <= 10_000


def test_the_longest_match_finds_what_the_ngram_cannot():
    text = batches(random_tokens(1500, vocabulary=2).repeat(5, 1))
    assert fmean(train(build("gltmn-hybrid"), text)[-5:]) < 0.1 < 0.5 < fmean(train(build("ngram"), text)[-5:])


@pytest.mark.parametrize("model", ["ngram", "gltmn-hybrid"])
def test_a_large_vocabulary_on_one_row(model):
    text = random_tokens(30, vocabulary=50_000).repeat(4, 1)
    losses = train(build(model, 50_000, level="word", hidden=4, embedding=4), batches(text, steps=30))
    assert losses[-1] < losses[0] / 2
