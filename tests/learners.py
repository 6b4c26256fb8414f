"""Tiny learners, and text to train them on."""

from contextlib import nullcontext
from unittest.mock import patch

import torch
from helpers import TINY

from gltmn.catalogue import model_names, resolve
from gltmn.config.parameters import Config
from gltmn.core.seeding import seeded
from gltmn.data.readers.text import string_lines
from gltmn.mixers.weights import FastWeights
from gltmn.models.learner import NeuralLearner

VOCABULARY = 11
MODEL_NAMES = model_names()
CPU = torch.device("cpu")


def build(model, **changes):
    return resolve(Config(**TINY | changes), model).build(VOCABULARY, classes=2)


def noise(batches, seed=0):
    text = torch.randint(VOCABULARY, (20 * batches + 1, 10), generator=torch.Generator().manual_seed(seed))
    return list(zip(text[:-1].split(20), text[1:].split(20), strict=True))


def patterns(batches):
    """Text that can be learned, whose rule changes every five batches."""
    return [(inputs, (inputs * (1 + n // 5 % 3) + 1) % VOCABULARY) for n, (inputs, _) in enumerate(noise(batches))]


def loss_in_rows(trained, text, label=None):
    """The loss on `text` cut into ten rows, with nothing adapting. Stored checkpoints are known by this figure."""
    ids = torch.from_numpy(trained.vocabulary.encode("".join(string_lines(text)))).long()
    grid, total, learner = ids[: len(ids) // 10 * 10].view(10, -1).T.contiguous(), 0, trained._copy(label)
    with patch.object(FastWeights, "adapt", lambda *_: None):
        for inputs, targets in zip(grid[:-1].split(20), grid[1:].split(20), strict=True):
            total -= learner.predict(inputs).gather(2, targets[..., None]).sum().item()
            learner.advance(targets)
    return total / grid[1:].numel()


def train(learner, batches):
    scores = []
    for number, (inputs, targets) in enumerate(batches):
        with nullcontext() if isinstance(learner, NeuralLearner) else seeded(inputs.device, number):
            scores.append(-learner.predict(inputs).gather(2, targets[..., None]).mean().item())
            learner.learn(targets)
    return scores
