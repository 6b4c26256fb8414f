"""Every part passes one suite, and goes with every other or is refused with the reason."""

import re
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT, TINY, losses
from learners import build, patterns, train

import gltmn
from gltmn.errors import InputError
from gltmn.experiment import Config, run
from gltmn.extend import Expert, Mixer, ModuleSpec, Tracker, check_part, context_tracker, mixer
from gltmn.mixers.interface import Mean
from gltmn.models.parts import KINDS, MIXERS, NAMED, TRACKERS
from gltmn.trackers.loss import LossTracker
from gltmn.trained import TrainedModel


@pytest.fixture
def documented():
    """The parts in docs/extending.md, registered."""
    text = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8").partition("## Swapping one part")[2]
    blocks, names = re.findall(r"```python\n(.*?)```", text, re.DOTALL), {"__name__": "mine"}
    exec("\n".join(block for block in blocks if not block.startswith("check_part")), names)
    return names


BUILT_IN = {f"{what} {name}": part for what, known in NAMED.values() for name, part in known.items() if part}
REFUSED = {
    "module ngram": {"examples"},
    "module cnn": {"rows"},
    "module least-squares": {"rows"},
    "module perceptron": {"rows"},
    "module forest": {"rows"},
    "tracker concepts": {"rows"},
    "mixer gate": {"examples"},
    "tracker rows": {"examples"},
    "tracker text": {"rows", "examples"},
}


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_built_in_part_passes_the_suite(name):
    streams = ["rows", "examples", *["bytes"] * (name in ("module ngram", "tracker text"))]
    outcomes = check_part(BUILT_IN[name], streams, **{"width": 20} if name == "module least-squares" else {})
    refused = {stream for stream, outcome in outcomes.items() if outcome != "ok"}
    assert refused == REFUSED.get(name, set())


def test_the_documented_parts_run_on_text_and_examples_or_say_which(documented):
    for name in ("Linear", "Hedge", "when_the_loss_jumps", "evict_the_newest"):
        assert check_part(documented[name], ["rows", "examples"]) == {"rows": "ok", "examples": "ok"}
    for name in ("Bigram", "ByCounts"):
        assert check_part(documented[name], ["rows", "examples"])["examples"].endswith("is for text.")


class Tally(Expert):
    def __init__(self, spec):
        self.counts = np.ones(spec.vocabulary)

    def predict(self, inputs):
        return np.broadcast_to(np.log(self.counts), (*inputs.shape[:2], len(self.counts)))

    def learn(self, targets):
        self.counts += np.bincount(targets.ravel(), minlength=len(self.counts))


def _learning_too_soon(self, inputs):
    self.counts[0] += 1
    return Tally.predict(self, inputs)


@pytest.mark.parametrize(
    ("base", "changes", "message"),
    [
        (Tally, {"predict": lambda self, inputs: self.counts}, r"shape \[12, 3, 7\], not \[7\]"),
        (Tally, {"predict": lambda self, inputs: Tally.predict(self, inputs) - np.inf}, "NaN or infinity"),
        (Tally, {"predict": lambda self, inputs: np.eye(7)[np.roll(inputs, -1, 0)]}, "not causal"),
        (Tally, {"predict": _learning_too_soon}, "a second prediction differs"),
        (Tally, {"state_dict": lambda self: {}}, "state_dict leaves out"),
        (Tally, {"copy": lambda self: self}, "state_dict leaves out|shares something"),
        (Tally, {"learn": lambda self, targets: setattr(self, "tree", object())}, "a checkpoint cannot hold"),
        (Tally, {"learn": lambda self, targets: 1 / 0}, "Faulty fails on rows: ZeroDivisionError"),
        (Mean, {"mix": lambda self, said: said.log_p.sum(0)}, "do not sum to 1"),
        (Mean, {"mix": lambda self, said: said.logits[0]}, r"must return log-probabilities of shape \[12, 3, 7\]"),
        (Tracker, {"learn": lambda self, loss: 5}, "must return a slot"),
        (object, {}, "is not a part"),
    ],
)
def test_the_suite_names_a_fault(base, changes, message):
    with pytest.raises(InputError, match=message):
        check_part(type("Faulty", (base,), changes))


class ForAll(Mixer):
    per_context = False

    def mix(self, said):
        return said.log_p[-1].numpy()


@pytest.mark.parametrize("stream", ["rows", "examples"])
def test_each_tracker_works_with_each_expert_and_each_mixer_or_is_refused(stream, documented):
    mixer("for-all")(ForAll)
    sizes = {"vocabulary": 5, "hidden": 4, "embedding": 4, "layers": 1, "stm": 2, "shared": 1, "device": "cpu"}
    targets = torch.randint(5, (3, 6, 10 if stream == "rows" else 1), generator=torch.Generator().manual_seed(0))
    inputs = targets.roll(1, 1)
    if stream == "examples":
        sizes["features"], inputs = (5,), torch.eye(5)[inputs]
    for tracker, kind, name in product(TRACKERS, [*KINDS, "linear"], [*MIXERS, "hedge", "for-all"]):
        parts = {"tracker": tracker, "modules": kind, "mixer": name}
        if any(stream in REFUSED.get(f"{NAMED[key][0]} {value}", ()) for key, value in parts.items()):
            with pytest.raises(InputError, match="tokens|one row"):
                gltmn.build("gltmn-recall", **sizes, **parts)
        else:
            parts |= {"modules": f"{kind}(width=20)"} if kind == "least-squares" else {}
            scores = train(gltmn.build("gltmn-recall", **sizes, **parts), list(zip(inputs, targets, strict=True)))
            assert 0 < min(scores) <= max(scores) < 6, parts


class Greedy(Tracker):
    """Opens a second context at its seventh batch, and then goes by the lowest loss."""

    def learn(self, loss):
        slot = min(range(len(self.ids)), key=loss)
        self.belief = np.eye(len(self.ids))[slot]
        return self.open(slot) if self.last_used.max() == 6 else slot


@pytest.mark.parametrize("modules", ["ngram", "lstm"])
def test_the_byte_mixer_works_with_trackers_that_go_by_loss(modules):
    context_tracker("greedy")(Greedy)
    first, second = (torch.tensor([*word * 20])[:, None] for word in (b"abcde", b"aedcb"))
    batches, scores = [(text, text.roll(-1)) for text in [first] * 6 + [second] * 6 + [first]], {}
    for tracker in ("single", "loss", "greedy"):
        learner = gltmn.build("gltmn-hybrid", vocabulary=256, rows=1, level="byte", tracker=tracker, modules=modules)
        scores[tracker] = train(learner, batches[:-1])
    assert scores["loss"] == scores["single"] and scores["greedy"][:7] == scores["single"][:7]
    assert learner.note["place"] == 1 and train(learner, batches[-1:]) and learner.note["place"] == 0


def test_an_expert_and_a_mixer_of_your_own_run_and_are_saved(documented, corpus, texts):
    mine = {"models": "gltmn-recall,gltmn", "modules": "linear(rate=2)", "mixer": "hedge", "shared": 1}
    result = run(Config(**TINY | mine | {"fragments": 12}, corpus=corpus), report=False)
    assert result["gltmn-recall"].config["parts"]["mixer"] == "Hedge" and len(result["gltmn"].events) > 2
    for model in ("gltmn-recall", "gltmn"):
        trained = TrainedModel(result[model].path)
        assert trained.score(texts["one"][:600]) < losses(result[model].path)[0] - 0.1 and trained.sample(tokens=5)

    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(1200, 2)), columns=["a", "b"])
    rows["sold"] = (rows["a"] > rows["b"]) ^ (rows.index // 400 == 1)
    stored = run(Config(**mine | {"models": "gltmn-recall"}, corpus=rows, target_field="sold"), report=False)
    assert stored["gltmn-recall"].metrics["accuracy"] > 0.85
    assert TrainedModel(stored["gltmn-recall"].path).learner.own[0][0].groups[0].expert.weights.any()


def test_a_frozen_expert_of_your_own_is_told_and_learns_nothing(documented):
    learner = build("gltmn", modules="linear")
    train(learner, patterns(7))
    experts = [group.expert for group in learner.bank.groups]
    before = [expert.weights.copy() for expert in experts]
    train(learner, patterns(1))
    unchanged = [np.array_equal(expert.weights, old) for expert, old in zip(experts, before, strict=True)]
    assert unchanged == [expert.frozen for expert in experts] == [False, False, True, True]


def test_a_contextual_model_takes_plain_parts():
    spec, right = ModuleSpec(3, 0, 0, rows=1), []
    learner = gltmn.Contextual(LossTracker(spec, 4), [], lambda: [Tally(spec)], Mean(spec, 1))
    for label in [0] * 5 + [2] * 5 + [0] * 2:
        right.append(learner.predict(torch.zeros(9, 1, dtype=torch.long))[0, 0].argmax() == label)
        learner.learn(torch.full((9, 1), label))
    assert [n for n, one in enumerate(right) if not one] == [5, 10] and len(learner.contexts) == 2


def test_a_parts_settings_are_set_in_brackets():
    learner = build(
        "gltmn-recall(tracker=rows(deviations=3,longest=8))", mixer="gate(hidden=3)", modules="ngram(order=2)"
    )
    assert (learner.tracker.deviations, learner.tracker.windows) == (3, [1, 2, 4, 8])
    assert learner.routing.mixer.state.shape[-1] == 3 and learner.own[0][0].groups[0].expert.order == 2
    assert build("gltmn-recall", tracker="loss(ratio=1.5)").tracker.ratio == 1.5
    for tracker in ("loss(mean_over=0)", "rows(between=2)"):
        with pytest.raises(InputError, match="needs"):
            build("gltmn-recall", tracker=tracker)
