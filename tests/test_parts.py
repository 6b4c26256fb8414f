"""A user keeps one of our models and swaps one part, or wraps a network in a loop of their own."""

import io
import subprocess
import sys
from statistics import fmean

import numpy as np
import pytest
import torch
from helpers import TINY, losses, made_up_text
from learners import build, patterns, train
from torch import nn

import gltmn
from gltmn.errors import InputError
from gltmn.experiment import Config, run
from gltmn.extend import Tracker, context_tracker, memory_policy, model, module_kind, paper_policy, when_full
from gltmn.models.learner import Learner


def label_maps(batches, maps=2, length=30, shape=(4,)):
    """The label is the place of the largest input, turned by one more in each context."""
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.randn(32, *shape, generator=generator) for _ in range(batches)]
    return [(x, (x.flatten(1).argmax(1) + n // length % maps) % 4) for n, x in enumerate(inputs)]


def accuracies(learner, batches):
    right = []
    for x, y in batches:
        right.append((learner.predict(x).argmax(-1) == y).float().mean().item())
        learner.learn(y)
    return right


def network():
    return nn.Sequential(nn.Flatten(), nn.BatchNorm1d(4), nn.Linear(4, 4))


def test_importing_the_package_does_not_load_pytorch():
    subprocess.run([sys.executable, "-c", "import gltmn, sys; assert 'torch' not in sys.modules"], check=True)


def test_build_gives_a_model_its_presets_parameters_and_options():
    learner = gltmn.build("gltmn", vocabulary=7, hidden=8, embedding=8, device="cpu")
    assert learner.modules == 8 and learner.predict(torch.zeros(20, 10, dtype=torch.long)).shape == (20, 10, 7)
    assert gltmn.build("gltmn-recall", vocabulary=7, device="cpu").own[0][0].spec.hidden == 192
    assert gltmn.build("der", vocabulary=7, alpha=0.7, hidden=4).alpha == 0.7
    with pytest.raises(InputError, match="Did you mean 'hidden'"):
        gltmn.build("gltmn", vocabulary=7, hiden=8)


def test_wrapped_networks_beat_one_network_when_labels_recur():
    torch.manual_seed(0)
    batches = label_maps(180, shape=(1, 2, 2))
    alone, paper, recalled = (
        fmean(accuracies(learner, batches)[120:])
        for learner in (
            gltmn.recall(network, classes=4, contexts=1, lr=0.03),
            gltmn.GLTMN(network, stm=3, max_modules=5, period=800, lr=0.03),
            gltmn.recall(network, classes=4, lr=0.03),
        )
    )
    assert min(paper, recalled) > alone + 0.15


def test_the_papers_model_freezes_any_network_and_can_be_saved():
    torch.manual_seed(0)
    learner, batches, file = gltmn.GLTMN(network, stm=2, max_modules=4, period=320), label_maps(19), io.BytesIO()
    accuracies(learner, batches[:10])
    (frozen,) = (module.network for module in learner.modules if not module.learning)
    before = {name: tensor.clone() for name, tensor in frozen.state_dict().items()}
    torch.save(learner, file)
    file.seek(0)
    assert accuracies(learner, batches[10:]) == accuracies(torch.load(file, weights_only=False), batches[10:])
    torch.testing.assert_close(dict(frozen.state_dict()), before, atol=0, rtol=0)


def test_a_policy_that_declines_is_asked_again_with_the_latest_losses():
    asked = []

    @memory_policy("third")
    def every_third_time(shelves):
        asked.append(shelves.losses[-1])
        return None if len(asked) % 3 else paper_policy(shelves)

    learner = build("gltmn", policy="third")
    scores = train(learner, patterns(10))
    assert asked == pytest.approx([scores[n] for n in (2, 3, 4, 7, 8, 9)]) and len(learner.memory.ltm) == 2


@pytest.mark.parametrize(("rule", "ids"), [("refuse", [0, 1]), ("evict", [2, 3]), ("newest", [0, 3])])
def test_the_rule_for_a_full_memory_decides_which_contexts_stay(rule, ids):
    when_full("newest")(lambda full: full.ids.index(max(full.ids)))

    @context_tracker("clock")
    class Clock(Tracker):
        """Stays in its newest context, and asks for a new one on batches 1, 3 and 5."""

        def learn(self, loss):
            batch = self.last_used.max()
            new = self.open(0) if batch in (1, 3, 5) else None
            return self.likeliest() if new is None else new

    learner = build("gltmn-recall", stm=1, max_modules=2, tracker="clock", when_full=rule)
    train(learner, patterns(7))
    assert sorted(learner.tracker.ids) == ids


def test_a_tracker_and_an_expert_of_your_own_work_on_documents():
    @context_tracker("halves")
    class Halves(Tracker):
        def learn(self, loss):
            return self.open(0) if self.last_used.max() == 5 else self.likeliest()

    @module_kind("bigram")
    class Bigram(nn.Embedding):
        def __init__(self, spec):
            super().__init__(spec.vocabulary, spec.vocabulary)

        def forward(self, inputs, state):
            return super().forward(inputs), None

    documents = made_up_text("abcde", 0, lines=60).splitlines()
    models = "usual=gltmn-hybrid(tracker=single),mine=gltmn-hybrid(tracker=halves,modules=bigram,stm=1)"
    result = run(Config(corpus=documents, models=models, device="cpu"), report=False)
    parts = result["mine"].config["parts"]
    assert parts["tracker"] == "Halves" and "Bigram" in parts["per context"]
    assert [result[name].contexts["context"].nunique() for name in ("usual", "mine")] == [1, 2]
    assert losses(result["mine"].path)[:5] != losses(result["usual"].path)[:5]


def test_an_option_named_like_one_of_our_keywords_reaches_the_model(corpus):
    @model("mine", streams=3, reads=())
    class Mine(Learner):
        def __init__(self, spec, streams):
            self.log_p = np.log(1 / spec.vocabulary), spec.vocabulary, streams

        def predict(self, inputs):
            return torch.full((*inputs.shape, self.log_p[1]), self.log_p[0])

        def learn(self, targets):
            pass

    assert gltmn.build("mine", vocabulary=5, **TINY).log_p[2] == 3


def test_distillation_resumes_exactly_with_modules_of_any_kind():
    batches, settings = patterns(16), {"modules": "gru,lstm,ngram", "reservoir": 3}
    first, second = (build("gltmn-distil", **settings) for _ in range(2))
    train(first, batches[:10])
    second.load_state_dict({name: tensor.clone() for name, tensor in first.state_dict().items()})
    assert train(first, batches[10:]) == train(second, batches[10:])
