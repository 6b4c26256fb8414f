"""The experiments of nbs/recall.ipynb that no parameter of a run can express.

    python docs/probe_recall.py ablation NEWS     take each part away in turn
    python docs/probe_recall.py streams NEWS      try streams that are hard for the tracker

Each writes reports/published/recall-NAME.csv, on the multilingual corpus in the folder NEWS.
"""

import argparse
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, cast
from unittest.mock import patch

import numpy as np
import pandas as pd

from gltmn import catalogue
from gltmn.analysis.contexts import purity
from gltmn.config.parameters import Config
from gltmn.data.batches import BaseStream
from gltmn.data.stream import Stream, make_stream
from gltmn.metrics import compute_metrics
from gltmn.models.cache import CacheSettings
from gltmn.models.recall import Context, Recall
from gltmn.trackers import rows as tracker
from gltmn.training import learn_online, log_entry

PUBLISHED = Path(__file__).parent.parent / "reports" / "published"
FOLLOW, START = tracker.BatchTracker.follow, Recall.__init__


def measure(config: Config, model: str, stream: BaseStream) -> dict[str, Any]:
    learner = catalogue.make_learner(config, model, len(stream.vocabulary), len(stream.classes))
    entries = [
        log_entry(stream, *step) | {"context": learner.note["context"] if isinstance(learner, Recall) else 0}
        for step in learn_online(learner, stream)
    ]
    log = pd.DataFrame(entries)
    metrics, table = compute_metrics(log), pd.crosstab(log["context"], log["domain"])
    row = {"model": model, "seed": config.seed} | {
        name: metrics[name] for name in ("perplexity", "confusion", "ppl_at_switch")
    }
    return row | ({"contexts": len(table), "purity": purity(table)} if isinstance(learner, Recall) else {})


def follow_a_batch_late(self: tracker.BatchTracker, inputs: Any) -> Any:
    return np.tile(self.belief, (len(FOLLOW(self, inputs)), 1))


def grow_by_the_clock(self: tracker.BatchTracker, place: int, size: int, batches: int) -> Any:
    """Every 50 batches, which is the paper's T, the last four start a new context."""
    counts = np.bincount(self.window[-4 * size :], minlength=self.counts[place].size)
    return None if batches % 50 else counts.reshape(self.counts[place].shape).astype(np.float32)


def grow_from_nothing(self: Recall, place: int, parent: Context) -> None:
    self.contexts[place : place + 1] = [self.make()]


def never_counting(which: int) -> Callable[..., None]:
    """A hybrid whose shared (0) or own (-1) n-gram model stays empty, and so has no say."""

    def start(self: Recall, follower: tracker.Tracker, shared: Any, make: Callable[[], Context]) -> None:
        def make_context() -> Context:
            context = make()
            silent = context.bank.groups[which]
            patch.object(silent, "count", lambda _: None).start()
            return context

        START(self, follower, shared, make_context)

    return start


def ablation(news: Path) -> Iterator[dict[str, Any]]:
    config, nothing = Config(corpus=news, fragments=40, device="cpu"), nullcontext()
    recall, hybrid, stream = "gltmn-recall", "gltmn-hybrid", make_stream(config)
    variants: list[tuple[str, str, dict[str, Any], AbstractContextManager[Any]]] = [
        (recall, "whole", {}, nothing),
        (recall, "recalls a batch late", {}, patch.object(tracker.BatchTracker, "follow", follow_a_batch_late)),
        (recall, "expects switches at their true rate", {}, patch.object(tracker, "_BETWEEN", 0.02)),
        (recall, "grows by the clock", {}, patch.object(tracker.BatchTracker, "_novelty", grow_by_the_clock)),
        (recall, "new modules start from nothing", {}, patch.object(Recall, "_grow", grow_from_nothing)),
        (recall, "recalls weights alone", {"stm": 4, "shared": 4, "hidden": 96}, nothing),
        (recall, "one context", {"max_modules": 1}, nothing),
        (hybrid, "whole", {}, nothing),
        (hybrid, "no cache", {}, patch.object(CacheSettings, "wrap", lambda _, product: product)),
        (hybrid, "no shared n-gram", {}, patch.object(Recall, "__init__", never_counting(0))),
        (hybrid, "no n-gram for each context", {}, patch.object(Recall, "__init__", never_counting(-1))),
        (hybrid, "an n-gram in place of the LSTM", {"modules": "ngram"}, nothing),
        ("ngram", "whole", {}, nothing),
    ]
    for model, variant, changes, change in variants:
        with change:
            yield {"variant": variant} | measure(replace(config, **changes), model, stream)


def streams(news: Path) -> Iterator[dict[str, Any]]:
    config = Config(fragments=40, seed=1, device="cpu")
    lines = (news / "de.txt").read_text(encoding="utf-8").splitlines(keepends=True)
    five = cast(Stream, make_stream(replace(config, corpus=news, fragments=50)))
    order = np.array([0, 1, 2, 3] * 7 + [4, 0, 2, 4, 1, 3, 4, 2, 0, 4, 3, 1])
    cases = {
        "close: cs, sk, pl, sl": make_stream(replace(config, languages="cs,sk,pl,sl")),
        "close: id, ms": make_stream(replace(config, languages="id,ms")),
        "French first comes at fragment 29": Stream(five.corpus, order, np.full(40, 50), config.steps, config.rows),
        "no real switch": make_stream(replace(config, corpus={"a": "".join(lines[::2]), "b": "".join(lines[1::2])})),
    }
    for name, stream in cases.items():
        for model in ("gltmn", "gltmn-recall"):
            yield {"stream": name, "classes": len(stream.classes)} | measure(config, model, stream)


def main() -> None:
    experiments = {"ablation": ablation, "streams": streams}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=experiments)
    parser.add_argument("news", type=Path)
    arguments, rows = parser.parse_args(), []
    for row in experiments[arguments.name](arguments.news):
        print(row, flush=True)
        rows.append(row)
    pd.DataFrame(rows).round(4).to_csv(PUBLISHED / f"recall-{arguments.name}.csv", index=False)


if __name__ == "__main__":
    main()
