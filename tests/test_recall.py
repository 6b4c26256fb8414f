"""What gltmn-recall and gltmn-hybrid promise, on made-up languages."""

from pathlib import Path
from statistics import fmean

import pytest
import torch
from helpers import TINY, made_up_text
from learners import VOCABULARY, build, train
from torch.testing import assert_close

from gltmn.analysis.contexts import context_table, delays
from gltmn.analysis.memory import memory_history
from gltmn.experiment import Config, run
from gltmn.explorer.browse import sample_classes
from gltmn.modules.bank import Bank
from gltmn.runs.checkpoint import load_checkpoint, save_checkpoint
from gltmn.trained import TrainedModel

RECALLING = ("gltmn-recall", "gltmn-hybrid")


def language(number, batches, seed=0):
    """Batches of a Markov chain. All chains use the same tokens, and none reads on from an earlier call."""
    chain = (2 * torch.randn(VOCABULARY, VOCABULARY, generator=torch.Generator().manual_seed(number))).softmax(1)
    generator = torch.Generator().manual_seed(seed)
    text = [torch.randint(VOCABULARY, (10,), generator=generator)]
    for _ in range(20 * batches):
        text.append(chain[text[-1]].multinomial(1, generator=generator)[:, 0])
    text = torch.stack(text)
    return list(zip(text[:-1].split(20), text[1:].split(20), strict=True))


def story(*languages, batches=5):
    return [batch for seed, number in enumerate(languages) for batch in language(number, batches, seed)]


def contexts(learner, batches):
    found = []
    for batch in batches:
        train(learner, [batch])
        found.append(learner.note["context"])
    return found


def test_it_grows_for_new_text_however_late_and_for_nothing_else():
    learner = build("gltmn-recall", stm=1)
    assert set(contexts(learner, story(*[0] * 20))) == {0}
    assert contexts(learner, story(1, 0, 1, 0, 1, 2, 0, 2))[4::5] == [1, 0, 1, 0, 1, 2, 0, 2]
    assert learner.modules == 3


@pytest.mark.parametrize("model", RECALLING)
def test_a_context_is_recalled_within_the_first_batch(model):
    learner = build(model, lr=0.05, stm=1)
    settled = fmean(train(learner, story(0, batches=40))[-5:])
    train(learner, story(1, batches=40))
    assert train(learner, language(0, 1, seed=9))[0] < settled + 0.25
    assert learner.note["heard"][3:] == [0] * 17


@pytest.mark.parametrize("model", [*RECALLING, "gltmn-recall+cache"])
def test_a_switch_within_a_batch_does_not_change_the_predictions_before_it(model):
    learner = build(model, dropout=0.2, shared=1)
    train(learner, story(0, 1, 2, 0))
    ((stay, _),), ((leave, _),) = language(0, 1, seed=9), language(1, 1, seed=9)
    expected = learner.predict(stay).clone()
    for step in (1, 7, 14):
        predicted = learner.predict(torch.cat((stay[:step], leave[step:])))
        assert learner.likeliest_contexts[-1] == 1 and torch.equal(predicted[:step], expected[:step])
        assert_close(predicted.logsumexp(2), torch.zeros(20, 10))


def test_ltm_is_frozen_and_is_not_run(monkeypatch):
    learner, ran = build("gltmn-recall", stm=1, max_modules=20), []
    train(learner, story(*range(20), 0, batches=3))
    assert len(learner.contexts) == 20
    before = [{name: tensor.clone() for name, tensor in c.learner.state_dict().items()} for c in learner.contexts]
    forward = Bank.forward
    monkeypatch.setattr(Bank, "forward", lambda *arguments: ran.append(1) or forward(*arguments))
    train(learner, language(0, 20, seed=99))
    same = [
        all(map(torch.equal, old.values(), c.learner.state_dict().values()))
        for old, c in zip(before, learner.contexts, strict=True)
    ]
    assert same == [False] + [True] * 19 and len(ran) < 2.5 * 20


def test_at_its_limit_it_evicts_the_context_longest_unused():
    learner = build("gltmn-recall", shared=1)
    assert contexts(learner, story(0, 1, 2, 0, 3, 0, 2, 1))[4::5] == [0, 1, 2, 0, 3, 0, 2, 4]
    assert learner.modules == TINY["max_modules"]


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        ("gltmn-recall", {"shared": 1, "modules": "gru"}),
        ("gltmn-hybrid", {"shared": 1}),
        ("gltmn-recall", {"shared": 2}),
    ],
)
def test_it_resumes_exactly_through_growth_and_eviction(model, changes):
    batches, broken = story(0, 1, 2, 0, 3, 1, batches=3), []
    learner = build(model, dropout=0.2, **changes)
    for start in range(0, len(batches), 2):
        broken += train(learner, batches[start : start + 2])
        save_checkpoint(Path("checkpoint"), learner.state_dict(), {})
        learner = build(model, dropout=0.2, **changes)
        learner.load_state_dict(load_checkpoint(Path("checkpoint"))[0])
    assert broken == train(build(model, dropout=0.2, **changes), batches)
    assert learner.tracker.ids.max() >= len(learner.contexts)


@pytest.mark.parametrize("model", RECALLING)
def test_the_run_folder_tells_what_it_found(model):
    texts = {name: made_up_text(letters, 0) for name, letters in {"a": "abcd", "b": "efgh", "c": "ijkl"}.items()}
    settings = TINY | {"lam": 2000, "fragments": 15, "shared": 1, "lr": 0.05}
    stored = run(Config(**settings, corpus=texts, models=model), report=False)[model]
    table = context_table(stored)
    assert table.shape == (3, 3) and (table > 0).sum().tolist() == [1, 1, 1] and delays(stored).max() <= 20
    for placement in memory_history(stored)[1:]:
        weights = stored.weights.iloc[placement.since].dropna()
        assert sorted(placement.stm + placement.ltm) == list(weights.index) and (weights[placement.stm] != 0).all()
    for name, text in sample_classes(stored, tokens=100).items():
        assert sum(character in texts[name] for character in text) > 80
    trained = TrainedModel(stored.path)
    assert trained.score(texts["b"][:2000]) == trained.score(texts["b"][:2000]) < 2
