"""The ablations and the hard streams of nbs/recall.ipynb."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from gltmn.analysis.contexts import purity
from gltmn.catalogue import resolve
from gltmn.data.batches import BaseStream
from gltmn.data.stream import Stream, make_stream
from gltmn.evaluation.loop import log_entry
from gltmn.experiment import Config
from gltmn.extend import context_tracker
from gltmn.metrics import compute_metrics
from gltmn.models.contextual import Contextual
from gltmn.trackers.rows import BatchTracker
from gltmn.training import learn_online

from .lab import Lab, Row, experiment


def measure(config: Config, model: str, stream: BaseStream, change: Callable[[Any], object] = id) -> Row:
    change(learner := resolve(config, model).build(len(stream.vocabulary), len(stream.classes)))
    log = pd.DataFrame(
        log_entry(stream, *step) | {"context": learner.note["context"] if isinstance(learner, Contextual) else 0}
        for step in learn_online(learner, stream)
    )
    metrics, table = compute_metrics(log), pd.crosstab(log["context"], log["domain"])
    row = {"model": model, "seed": config.seed}
    row |= {name: metrics[name] for name in ("perplexity", "confusion", "ppl_at_switch")}
    return row | ({"contexts": len(table), "purity": purity(table)} if isinstance(learner, Contextual) else {})


class Late(BatchTracker):
    def follow(self, inputs: Any) -> Any:
        return np.tile(self.belief, (len(super().follow(inputs)), 1))


class ByTheClock(BatchTracker):
    """Every 50 batches, which is the paper's T, the last four start a new context."""

    def _novelty(self, slot: int, size: int, batches: int) -> Any:
        counts = np.bincount(self.window[-4 * size :], minlength=self.counts[slot].size)
        return None if batches % 50 else counts.reshape(self.counts[slot].shape).astype(np.float32)


class FromNothing(BatchTracker):
    inherits = False


def silenced(experts: Any) -> Any:
    """`experts` whose n-gram model stays empty, and so has no say."""
    experts[-1].freeze()
    return experts


def without_own_counts(hybrid: Any) -> None:
    make, hybrid.per_context = hybrid.per_context, lambda: silenced(make())
    silenced(hybrid.own[0])


def without_cache(hybrid: Any) -> None:
    hybrid.routing.wrap = None
    hybrid.contexts[0] = hybrid.routing.open(hybrid.shared, hybrid.own[0], None)


@experiment
def recall_ablation(lab: Lab) -> Iterator[Row]:
    """`gltmn-recall` and `gltmn-hybrid`, with each part taken away in turn"""
    for name, tracker in {"late": Late, "clock": ByTheClock, "fresh": FromNothing}.items():
        context_tracker(name)(tracker)
    config = Config(corpus=lab.data.news(), fragments=40, device="cpu")
    recall, hybrid, stream = "gltmn-recall", "gltmn-hybrid", make_stream(config)
    variants: list[tuple[str, str, dict[str, Any], Callable[[Any], object]]] = [
        (recall, "whole", {}, id),
        (recall, "recalls a batch late", {"tracker": "late"}, id),
        (recall, "expects switches at their true rate", {"tracker": "rows(between=0.02)"}, id),
        (recall, "grows by the clock", {"tracker": "clock", "when_full": "evict"}, id),
        (recall, "new modules start from nothing", {"tracker": "fresh"}, id),
        (recall, "recalls weights alone", {"stm": 4, "shared": 4, "hidden": 96}, id),
        (recall, "one context", {"tracker": "single"}, id),
        (hybrid, "whole", {}, id),
        (hybrid, "no cache", {}, without_cache),
        (hybrid, "no shared n-gram", {}, lambda learner: silenced(learner.shared)),
        (hybrid, "no n-gram for each context", {}, without_own_counts),
        (hybrid, "an n-gram in place of the LSTM", {"modules": "ngram"}, id),
        ("ngram", "whole", {}, id),
    ]
    for model, variant, changes, change in variants:
        yield {"variant": variant} | measure(replace(config, **changes), model, stream, change)


@experiment
def recall_streams(lab: Lab) -> Iterator[Row]:
    """streams that are hard to track"""
    news, config = lab.data.news(), Config(fragments=40, seed=1, device="cpu")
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
