"""The tables of docs/images.md.

    python scripts/compare_images.py split FOLDER    Split Fashion-MNIST, with each method tuned first
    python scripts/compare_images.py whole FOLDER    all 60,000 images, with one seed
    python scripts/compare_images.py passes FOLDER   classes in turn, and another label map for each pass over them
    python scripts/compare_images.py both FOLDER     classes in turn, and two label maps that alternate within a task
    python scripts/compare_images.py digits          label maps, and permuted pixels

FOLDER has Fashion-MNIST's four IDX files. Runs are kept under reports/images, so a second call only prints.
Figures are per cent, as the mean ± the standard deviation over seeds.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gltmn.data.readers.images import read_images
from gltmn.experiment import Config, run
from gltmn.sweep import sweep

OUT = Path("reports", "images")
METRICS = ["final_accuracy", "anytime_accuracy", "forgetting", "accuracy"]
WITH_AN_ORACLE = "least-squares,gltmn-hybrid,independent(modules=least-squares)"


def split(folder: str) -> pd.DataFrame:
    """Each model's best settings on images held out of the training set, run on the test set with other seeds."""
    grids = [
        "models=network lr=3e-4,3e-3 hidden=256",
        "models=ewc lr=1e-3,3e-3 hidden=256 ewc.strength=100,1e4,1e6",
        "models=replay lr=1e-3,3e-3,1e-2 hidden=256 replays=3,8",
        "models=er-ace lr=3e-4,1e-3 hidden=256 replays=3,8",
        "models=der lr=1e-3,3e-3 hidden=256 replays=3,8 der.alpha=0.3 der.beta=1",
        "models=gltmn,gltmn-recall",
        "models=least-squares,gltmn-hybrid",
    ]
    config = Config(corpus=folder, tasks=5, max_tokens=10_000, out=OUT / "split")
    table = sweep(config, ";".join(grids), dev_seeds=100, report=False).table
    return table.query("stage == 'report'").set_index(["model", "settings"])[METRICS]


def _runs(name: str, metrics: list[str], **parameters: Any) -> Iterator[pd.DataFrame]:
    for seed in range(3):
        yield run(Config(**parameters, seed=seed, out=OUT / f"{name}-{seed}"), report=False).table()[metrics]


def whole(folder: str) -> pd.DataFrame:
    models = "replay(hidden=256,lr=3e-3,replays=3),gltmn-hybrid"
    return next(_runs("whole", METRICS, corpus=folder, tasks=5, probe_every=12_000, models=models))


def _under_two_maps(folder: str, name: str, models: str, passes: int, each: int, every: int) -> pd.DataFrame:
    """So many `passes` over five tasks of `each` new images, with a change of label map after `every` images."""
    data, tables = read_images(folder), []
    assert data.test is not None
    for seed in range(5):
        random = np.random.default_rng(seed)
        tasks, maps = random.permutation(10).reshape(5, 2), np.stack([random.permutation(10) for _ in range(2)])
        shuffled = [random.permutation(np.flatnonzero(np.isin(data.y, task))) for task in tasks]
        rows = np.concatenate([task[n * each : (n + 1) * each] for n in range(passes) for task in shuffled])
        turn = np.arange(len(rows)) // every % 2
        stream, test = (data.x[rows], maps[turn, data.y[rows]], turn), (data.test.x, maps[turn[-1], data.test.y])
        config = Config(models=models, seed=seed, probe_every=len(rows), out=OUT / f"{name}-{seed}")
        result = run(config, stream=stream, test=test, report=False)
        tables.append(pd.DataFrame({label: one.metrics for label, one in result.models.items()}).T)
    table = pd.concat(tables)[["final_accuracy", "accuracy"]].astype(float)
    print("gltmn-hybrid by seed:", table.loc["gltmn-hybrid", "final_accuracy"].round(3).tolist())
    return table


def passes(folder: str) -> pd.DataFrame:
    return _under_two_maps(folder, "passes", WITH_AN_ORACLE, passes=3, each=500, every=2500)


def both(folder: str) -> pd.DataFrame:
    models = f"replay(hidden=256,lr=3e-3,replays=3),gltmn-recall,{WITH_AN_ORACLE}"
    return _under_two_maps(folder, "both", models, passes=1, each=2000, every=700)


def digits(folder: str) -> pd.DataFrame:
    models = {
        "digits": "network,replay,gltmn,gltmn-recall,gltmn-hybrid,independent",
        "digits-permuted": "network,replay,gltmn-hybrid",
    }
    metrics, sizes = ["accuracy", "accuracy_at_switch"], {"lam": 1200, "fragments": 30}
    return pd.concat({one: pd.concat(_runs(one, metrics, corpus=one, models=models[one], **sizes)) for one in models})


def main() -> None:
    tables = {table.__name__: table for table in (split, whole, passes, both, digits)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=tables)
    parser.add_argument("folder", nargs="?", default="/usr/share/datasets/fashion-mnist")
    arguments = parser.parse_args()
    found = 100 * tables[arguments.table](arguments.folder)
    by_model = found.groupby(level=list(range(found.index.nlevels)), sort=False, dropna=False)
    print(by_model.agg(lambda seeds: f"{seeds.mean():.1f} ± {seeds.std():.1f}".removesuffix(" ± nan")).to_string())


if __name__ == "__main__":
    main()
