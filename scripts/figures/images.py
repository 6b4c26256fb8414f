"""The tables of docs/images.md."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gltmn.data.readers.images import read_images
from gltmn.experiment import Config
from gltmn.sweep import sweep

from .lab import Lab, Row, experiment, published, scores
from .pages import over_seeds, table

METRICS = ["final_accuracy", "anytime_accuracy", "forgetting", "accuracy"]
WITH_AN_ORACLE = "least-squares,gltmn-hybrid,oracle=independent(modules=least-squares)"
REPLAY = "replay=replay(hidden=256,lr=3e-3,replays=3)"


@experiment
def split_fashion(lab: Lab) -> Iterator[Row]:
    """Split Fashion-MNIST, with each method tuned on images held out of the training set"""
    grids = [
        "models=network lr=3e-4,3e-3 hidden=256",
        "models=ewc lr=1e-3,3e-3 hidden=256 ewc.strength=100,1e4,1e6",
        "models=replay lr=1e-3,3e-3,1e-2 hidden=256 replays=3,8",
        "models=er-ace lr=3e-4,1e-3 hidden=256 replays=3,8",
        "models=der lr=1e-3,3e-3 hidden=256 replays=3,8 der.alpha=0.3 der.beta=1",
        "models=gltmn,gltmn-recall",
        "models=least-squares,gltmn-hybrid",
    ]
    config = Config(corpus=lab.data.images(), tasks=5, max_tokens=10_000, device="cpu", out=lab.folder)
    found = sweep(config, ";".join(grids), dev_seeds=100, workers=lab.workers, report=False)
    found.check()
    yield from found.table[["stage", "model", "settings", "seed", *METRICS]].to_dict("records")


@experiment
def two_maps(lab: Lab) -> Iterator[Row]:
    """Fashion-MNIST's tasks in turn, under two label maps that recur"""
    data = read_images(str(lab.data.images()))
    assert data.test is not None
    # So many passes over five tasks of `each` new images, with a change of label map after `every` images.
    streams = {
        "passes": (3, 500, 2500, WITH_AN_ORACLE),
        "both": (1, 2000, 700, f"{REPLAY},gltmn-recall,{WITH_AN_ORACLE}"),
    }
    for name, (passes, each, every, models) in streams.items():
        for seed in range(5):
            random = np.random.default_rng(seed)
            tasks, maps = random.permutation(10).reshape(5, 2), np.stack([random.permutation(10) for _ in range(2)])
            shuffled = [random.permutation(np.flatnonzero(np.isin(data.y, task))) for task in tasks]
            rows = np.concatenate([task[n * each : (n + 1) * each] for n in range(passes) for task in shuffled])
            turn = np.arange(len(rows)) // every % 2
            stream, test = (data.x[rows], maps[turn, data.y[rows]], turn), (data.test.x, maps[turn[-1], data.test.y])
            run = lab.run(f"{name}-seed{seed}", stream, test, models=models, seed=seed, probe_every=len(rows))
            yield from ({"stream": name} | scores(one, ["final_accuracy", "accuracy"]) for one in run.models.values())


@experiment
def digits(lab: Lab) -> Iterator[Row]:
    """digits whose labels change, or whose pixels are permuted"""
    models = "network,replay,gltmn,gltmn-recall,gltmn-hybrid,independent"
    for corpus in ("digits", "digits-permuted"):
        for run in lab.seeds(f"{corpus}-seed", corpus=corpus, lam=1200, fragments=30, models=models):
            for model in run.models.values():
                yield {"stream": corpus} | scores(model, ["accuracy", "accuracy_at_switch"])


def _per_cent(rows: pd.DataFrame, headings: dict[str, str]) -> pd.DataFrame:
    scaled = rows.assign(**{name: 100 * rows[name] for name in headings.values()})
    return over_seeds(scaled, {heading: (name, 1) for heading, name in headings.items()})


@table
def split_fashion_table() -> pd.DataFrame:
    rows = published("split-fashion").query("stage == 'report'")
    headings = ["final accuracy", "anytime accuracy", "forgetting", "prequential"]
    cells = _per_cent(rows, dict(zip(headings, METRICS, strict=True)))
    settings = rows.groupby("model", sort=False)["settings"].first().map("`{}`".format, na_action="ignore")
    cells.insert(0, "settings", settings.to_numpy())
    return cells


@table
def digits_table() -> pd.DataFrame:
    rows = published("digits")
    parts = [
        _per_cent(rows[rows["stream"] == stream], {heading: "accuracy", "just after a switch": "accuracy_at_switch"})
        for stream, heading in (("digits", "label maps"), ("digits-permuted", "permuted pixels"))
    ]
    return pd.concat(parts, axis=1)


@table
def two_maps_table() -> pd.DataFrame:
    rows = published("two-maps")
    parts = [
        _per_cent(group, {f"`{name}`, final": "final_accuracy", f"`{name}`, prequential": "accuracy"})
        for name, group in rows.groupby("stream", sort=False)
    ]
    return pd.concat(parts, axis=1)
