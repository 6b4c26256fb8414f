"""The comparison on streams of examples that is not a run.

    python scripts/compare_examples.py digits    a convolutional network, in a loop of one's own

It prints the accuracy, test then train, as mean and standard deviation over seeds 0 to 2.
"""

import argparse
from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd
import torch
from torch import nn

from gltmn.data.stream import make_stream
from gltmn.experiment import Config
from gltmn.models.contextual import recall
from gltmn.models.paper import GLTMN

SEEDS = range(3)


def network() -> nn.Module:
    return nn.Sequential(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(288, 32), nn.ReLU(), nn.Linear(32, 10))


def alone(lr: float) -> Any:
    return recall(network, classes=10, contexts=1, lr=lr)


def digits(lr: float) -> Iterator[dict[str, Any]]:
    learners: dict[str, Callable[[], list[Any]]] = {
        "one network": lambda: [alone(lr)] * 5,
        "GLTMN": lambda: [GLTMN(network, lr=lr)] * 5,
        "recall": lambda: [recall(network, classes=10, lr=lr)] * 5,
        "oracle": lambda: [alone(lr) for _ in range(5)],
    }
    for corpus in ("digits", "digits-permuted"):
        for seed in SEEDS:
            stream = make_stream(Config(corpus=corpus, lam=1200, fragments=30, seed=seed))
            for name, make in learners.items():
                torch.manual_seed(seed)
                by_context, right = make(), 0
                for batch in (stream[index] for index in range(len(stream))):
                    learner, images, labels = by_context[batch.label], batch.inputs[:, 0], batch.targets[:, 0]
                    right += int((learner.predict(images).argmax(1) == labels).sum())
                    learner.learn(labels)
                yield {"stream": corpus, "model": name, "accuracy": right / stream.tokens}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=["digits"])
    parser.add_argument("--lr", type=float, default=3e-3)
    arguments = parser.parse_args()
    found = pd.DataFrame(digits(arguments.lr))
    print(found.groupby(["stream", "model"], sort=False).agg(["mean", "std"]).round(3).to_string())


if __name__ == "__main__":
    main()
