"""gltmn-hybrid beside River's forests, on tables whose features are numbers. It needs the extra `river`.

    python scripts/compare_tables.py accuracy FILE...   the baselines, three seeds, and the ablation
    python scripts/compare_tables.py contexts FILE...   the contexts that it finds, in order and with the rows shuffled
    python scripts/compare_tables.py forests FILE...    River's ARFClassifier and SRPClassifier
    python scripts/compare_tables.py wrapped FILE...    gltmn.river.Classifier, and a Hoeffding tree with and without it
    python scripts/compare_tables.py speed FILE...      rows a second on one core, in turns with ARFClassifier

The class is the column `target`. A column `concept` is for scoring only. Each prints a table in Markdown.
"""

import argparse
import contextlib
import io
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from river.ensemble import SRPClassifier
from river.forest import ARFClassifier
from river.tree import HoeffdingTreeClassifier

from gltmn.experiment import Config, run
from gltmn.river import Classifier
from gltmn.runs.folder import ModelRun, surviving_contexts

SEEDS = range(3)
ABLATIONS = {
    "neither": "gltmn-hybrid(memory=false,cache=false)",
    "memory": "gltmn-hybrid(cache=false)",
    "cache": "gltmn-hybrid(memory=false)",
}
Rows = list[tuple[dict[str, Any], int]]


@contextlib.contextmanager
def trained(table: pd.DataFrame, model: str, seed: int = 0) -> Iterator[ModelRun]:
    """An ordinary run of one `model`, in a folder that does not last."""
    fields = {"target_field": "target", "label_field": "concept" if "concept" in table else ""}
    with tempfile.TemporaryDirectory() as out:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            result = run(Config(corpus=table, models=model, seed=seed, out=out, device="cpu", **fields), report=False)
        yield next(iter(result.models.values()))


def per_cent(table: pd.DataFrame, model: str, seed: int = 0) -> float:
    with trained(table, model, seed) as found:
        return 100 * float(found.metrics["accuracy"])


def spread(values: list[float], digits: int = 1) -> str:
    return f"{np.mean(values):.{digits}f} ± {np.std(values, ddof=1):.{digits}f}"


def river_rows(table: pd.DataFrame, previous: str = "") -> Rows:
    """The rows as River takes them, perhaps with the `previous` label, as a "number", "one-hot" or a "category"."""
    targets, features = pd.factorize(table["target"])[0], table.drop(columns=["target", "concept"], errors="ignore")
    features, before = features.astype(float), pd.Series(targets).shift()
    if previous == "one-hot":
        features = features.join(pd.get_dummies(before, prefix="previous", dtype=float))
    elif previous:
        features["previous"] = before.map(repr) if previous == "category" else before.fillna(0)
    return list(zip(features.to_dict("records"), targets.tolist(), strict=True))


def arf(previous: str) -> ARFClassifier:
    return ARFClassifier(nominal_attributes=["previous"] if previous == "category" else None, seed=0)


def prequential(model: Any, rows: Rows) -> tuple[float, float]:
    """A River model's accuracy in per cent, and its rows a second."""
    right, began = 0, time.perf_counter()
    for x, y in rows:
        right += model.predict_one(x) == y
        model.learn_one(x, y)
    return 100 * right / len(rows), len(rows) / (time.perf_counter() - began)


def accuracy(table: pd.DataFrame) -> dict[str, str]:
    found = {name: f"{per_cent(table, name):.1f}" for name in ("majority", "last-label")}
    found["gltmn-hybrid"] = spread([per_cent(table, "gltmn-hybrid", seed) for seed in SEEDS])
    return found | {name: f"{per_cent(table, model):.1f}" for name, model in ABLATIONS.items()}


def contexts(table: pd.DataFrame) -> dict[str, str]:
    def found_in(rows: pd.DataFrame, seed: int) -> tuple[int, float]:
        with trained(rows, "gltmn-hybrid", seed) as found:
            log = found.contexts
            survivors = surviving_contexts(log["merged"].dropna()) if "merged" in log else {}
            return log["context"].replace(survivors).nunique(), found.metrics.get("adjusted_rand", np.nan)

    counts, rands = zip(*(found_in(table, seed) for seed in SEEDS), strict=True)
    shuffled = [found_in(table.sample(frac=1, random_state=seed), seed)[0] for seed in SEEDS]
    known = "concept" in table
    return {
        "concepts": str(table["concept"].nunique()) if known else "",
        "contexts": ", ".join(map(str, counts)),
        "adjusted Rand": spread(list(rands), 2) if known else "",
        "contexts if shuffled": ", ".join(map(str, shuffled)),
    }


def forests(table: pd.DataFrame) -> dict[str, str]:
    """Each has whichever form of the previous label suits it best. A category is slow, so only ARF tries that."""
    rows = {form: river_rows(table, form) for form in ("number", "one-hot")}
    patches = max(prequential(SRPClassifier(seed=0), one)[0] for one in rows.values())
    if table["target"].nunique() > 2:
        rows["category"] = river_rows(table, "category")
    forest = max(prequential(arf(form), one)[0] for form, one in rows.items())
    return {"ARF": f"{forest:.1f}", "SRP": f"{patches:.1f}"}


def wrapped(table: pd.DataFrame) -> dict[str, str]:
    rows = river_rows(table)
    models = {
        "a Hoeffding tree": HoeffdingTreeClassifier(),
        "one for each concept": Classifier(expert=HoeffdingTreeClassifier()),
        "Classifier()": Classifier(),
    }
    return {name: f"{prequential(model, rows)[0]:.1f}" for name, model in models.items()}


def speed(table: pd.DataFrame) -> dict[str, str]:
    """The better of two turns each. The forest is given its rows ready made, as numbers, which it reads fastest."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    rows, ours, theirs = river_rows(table, "number"), 0.0, 0.0
    for _ in range(2):
        theirs = max(theirs, prequential(arf("number"), rows)[1])
        with trained(table, "gltmn-hybrid") as found:
            ours = max(ours, found.metrics["tokens_per_second"])
    return {"ARF": f"{theirs:,.0f}", "gltmn-hybrid": f"{ours:,.0f}", "ratio": f"{ours / theirs:.1f}"}


def main() -> None:
    measures = {measure.__name__: measure for measure in (accuracy, contexts, forests, wrapped, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    for number, file in enumerate(arguments.files):
        row = {"stream": f"`{file.name.partition('.')[0]}`"} | measures[arguments.measure](pd.read_csv(file))
        if not number:
            print("|", " | ".join(row), "|\n" + "|---" * len(row) + "|")
        print("|", " | ".join(row.values()), "|", flush=True)


if __name__ == "__main__":
    main()
