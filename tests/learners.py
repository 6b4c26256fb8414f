"""Tiny learners, and text to train them on."""

from contextlib import nullcontext

import torch
from helpers import TINY

from gltmn.catalogue import make_learner, model_names
from gltmn.config import Config
from gltmn.models.learner import NeuralLearner
from gltmn.seeding import seeded

VOCABULARY = 11
MODEL_NAMES = model_names()
CPU = torch.device("cpu")


def build(model, **changes):
    return make_learner(Config(**TINY | changes), model, VOCABULARY, classes=2)


def noise(batches, seed=0):
    text = torch.randint(VOCABULARY, (20 * batches + 1, 10), generator=torch.Generator().manual_seed(seed))
    return list(zip(text[:-1].split(20), text[1:].split(20), strict=True))


def patterns(batches):
    """Text that can be learned, whose rule changes every five batches."""
    return [(inputs, (inputs * (1 + n // 5 % 3) + 1) % VOCABULARY) for n, (inputs, _) in enumerate(noise(batches))]


def train(learner, batches):
    scores = []
    for number, (inputs, targets) in enumerate(batches):
        with nullcontext() if isinstance(learner, NeuralLearner) else seeded(inputs.device, number):
            scores.append(-learner.predict(inputs).gather(2, targets[..., None]).mean().item())
            learner.learn(targets)
    return scores
