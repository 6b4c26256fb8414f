"""The methods for class-incremental streams, and one network for all of them."""

from copy import deepcopy

import pytest
import torch
from torch import nn

import gltmn
from gltmn.errors import InputError
from gltmn.evaluation.footprint import _held
from gltmn.experiment import Config, run
from gltmn.experts.convolutional import CNN
from gltmn.extend import NetworkLearner, classifier, model, usual_network

SHAPE, CLASSES = (3, 4), 6


def batches(turns, steps=20, each=200, seed=0):
    """Clusters of points. In each turn some `classes` come, and each is called what `labels` says."""
    generator, drawn = torch.Generator().manual_seed(seed), []
    for classes, labels in turns:
        true = torch.tensor(classes)[torch.randint(len(classes), (each,), generator=generator)]
        inputs = torch.randn(each, 12, generator=generator) + 5 * torch.eye(12)[true]
        drawn.append((inputs.view(each, 1, *SHAPE), torch.tensor(labels)[true, None]))
    inputs, targets = map(torch.cat, zip(*drawn, strict=True))
    return list(zip(inputs.split(steps), targets.split(steps), strict=True))


def taught(name, stream, **parameters):
    learner = gltmn.build(name, vocabulary=CLASSES, features=SHAPE, device="cpu", **parameters)
    for inputs, targets in stream:
        learner.predict(inputs)
        learner.learn(targets)
    return learner


def accuracy(learner, labels):
    [(inputs, targets)] = batches([(range(CLASSES), labels)], steps=200, seed=1)
    return (learner.predict(inputs).argmax(2) == targets).float().mean()


TRUE, OTHER, TASKS = [0, 1, 2, 3, 4, 5], [3, 4, 5, 0, 1, 2], [[0, 1], [2, 3], [4, 5]]
BOTH = [(task, labels) for labels in (TRUE, OTHER) for task in TASKS] + [(TASKS[1], TRUE)]


def test_new_classes_take_no_context_and_the_hybrid_is_then_least_squares():
    stream = batches([(task, TRUE) for task in TASKS])
    hybrid, alone = (taught(name, stream, width=100) for name in ("gltmn-hybrid", "least-squares"))
    assert len(hybrid.contexts) == 1 and accuracy(hybrid, TRUE) > 0.95
    torch.testing.assert_close(hybrid.predict(stream[0][0]), alone.predict(stream[0][0]), atol=1e-2, rtol=0)


@pytest.mark.parametrize("steps", [7, 50])
def test_one_task_recalls_the_labels_of_every_class(steps):
    stream = batches(BOTH, steps)
    hybrid, alone = (taught(name, stream, width=100) for name in ("gltmn-hybrid", "least-squares"))
    assert len(hybrid.contexts) == 2 and accuracy(hybrid, TRUE) > 0.95 and accuracy(alone, TRUE) < 0.8
    assert hybrid.tracker.examples_kept() < 300


def test_labels_that_are_only_noise_take_no_context():
    generator = torch.Generator().manual_seed(0)
    stream = batches([(range(CLASSES), TRUE)], each=2000)
    stream = [(inputs, torch.randint(CLASSES, (20, 1), generator=generator)) for inputs, _ in stream]
    assert len(taught("gltmn-hybrid", stream, width=100).contexts) == 1


def test_a_full_hybrid_goes_on_learning():
    assert len(taught("gltmn-hybrid", batches(BOTH), width=50, max_modules=1).contexts) == 1


@pytest.mark.parametrize("name", ["gltmn-hybrid(width=50)", "replay", "der(beta=1)", "er-ace"])
def test_it_resumes_exactly_while_it_holds_examples(name):
    stream = batches(BOTH[:4], steps=4, each=80)
    first = taught(name, stream[:61])
    assert name[0] != "g" or len(first.tracker.targets)
    (second := taught(name, [])).load_state_dict(deepcopy(first.state_dict()))
    for inputs, targets in stream[61:]:
        assert torch.equal(first.predict(inputs), second.predict(inputs))
        first.learn(targets)
        second.learn(targets)


@pytest.mark.parametrize("name", ["replay", "der(beta=1)", "er-ace"])
def test_the_budget_is_counted_in_examples(name):
    stream = batches([(task, TRUE) for task in TASKS], each=500)
    assert taught(name, stream[:30]).reservoir.examples_kept() == 500
    small = taught(name, stream, reservoir=60)
    assert small.reservoir.examples_kept() == 60 and accuracy(small, TRUE) > 0.8


@pytest.mark.parametrize("name", ["network", "replay", "ewc", "der", "er-ace", "independent"])
def test_modules_names_the_network_of_every_method(name):
    learner = taught(name, batches([(TASKS[0], TRUE)], each=40), modules="cnn(channels=2)")
    held = _held(learner)
    assert [one.network[0].out_channels for one in held if isinstance(one, CNN)] == [2]


def test_a_method_that_needs_gradients_refuses_an_expert_that_has_none():
    with pytest.raises(InputError, match="modules names a LeastSquares"):
        taught("der", [], modules="least-squares(width=5)")


def test_a_classifier_of_ones_own_serves_every_method_and_an_edit_is_noticed():
    def register(activation):
        @classifier("mine")
        def mine(spec, width=4):
            frozen = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(12)).requires_grad_(False).eval()
            head = nn.Linear(12, width), nn.BatchNorm1d(width), activation(), nn.Linear(width, spec.vocabulary)
            return nn.Sequential(frozen, *head)

    @model("sgd")
    def sgd(spec):
        network = usual_network(spec)
        return NetworkLearner(network, torch.optim.SGD(network.parameters(), 0.1))

    register(nn.ReLU)
    [(inputs, targets)] = batches([(range(CLASSES), TRUE)], steps=121, each=121)
    data = inputs[:, 0].numpy(), targets[:, 0].numpy()
    config = Config(models="replay,ewc,der,er-ace,sgd", modules="mine(width=7)", tasks=2, probe_every=1000)
    metrics = [one.metrics for one in run(config, stream=data, test=data, report=False).models.values()]
    assert [one["parameters"] for one in metrics] == [24 + 13 * 7 + 14 + 8 * CLASSES] * 5
    assert [one.get("examples_kept") for one in metrics] == [121, None, 121, 121, None]

    register(nn.Tanh)
    with pytest.raises(InputError, match="holds a different run"):
        run(config, stream=data, test=data, report=False)


def test_a_classifier_with_the_wrong_outputs_is_refused():
    classifier("short")(lambda spec: nn.Sequential(nn.Flatten(), nn.Linear(12, 2)))
    with pytest.raises(InputError, match=r"\[20, 6\], not \[20, 2\]"):
        taught("network", batches([(TASKS[0], TRUE)]), modules="short")
