"""gltmn-hybrid beside River's forests, on tables that drift. It needs the extra `river`."""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from gltmn.runs.folder import ModelRun, surviving_contexts

from .lab import SEEDS, Lab, Row, experiment, published
from .pages import mean_and_spread, table

RECURRING = ("agrawal", "trees", "sine")
DRIFTING = ("elec", "weather", "outdoor", "segments", "chessboard", *RECURRING)
ABLATIONS = {
    "neither": "gltmn-hybrid(memory=false,cache=false)",
    "memory": "gltmn-hybrid(cache=false)",
    "cache": "gltmn-hybrid(memory=false)",
}
Rows = list[tuple[dict[str, Any], int]]


def every_table(lab: Lab) -> dict[str, pd.DataFrame]:
    return {name: lab.data.table(name) for name in (*DRIFTING, "still")}


def trained(lab: Lab, name: str, rows: pd.DataFrame, models: str, seed: int = 0) -> list[ModelRun]:
    fields = {"target_field": "target", "label_field": "concept" if "concept" in rows else ""}
    return list(lab.run(f"{name}-seed{seed}", corpus=rows, models=models, seed=seed, **fields).models.values())


def contexts_found(model: ModelRun) -> int:
    log = model.contexts
    survivors = surviving_contexts(log["merged"].dropna()) if "merged" in log else {}
    return int(log["context"].replace(survivors).nunique())


@experiment
def tables(lab: Lab) -> Iterator[Row]:
    """accuracy and contexts on tables, with the trivial baselines and the ablation"""
    others = ",".join(["majority", "last-label", *(f"{label}={model}" for label, model in ABLATIONS.items())])
    for name, rows in every_table(lab).items():
        for model in trained(lab, f"{name}-others", rows, others):
            yield {"table": name, "model": model.name, "seed": 0, "accuracy": model.metrics["accuracy"]}
        for seed in SEEDS:
            (model,) = trained(lab, name, rows, "gltmn-hybrid", seed)
            (mixed,) = trained(lab, f"{name}-shuffled", rows.sample(frac=1, random_state=seed), "gltmn-hybrid", seed)
            row = {"table": name, "model": model.name, "seed": seed, "accuracy": model.metrics["accuracy"]}
            row |= {"contexts": contexts_found(model), "contexts_if_shuffled": contexts_found(mixed)}
            if "concept" in rows:
                row |= {"concepts": rows["concept"].nunique(), "adjusted_rand": model.metrics.get("adjusted_rand")}
            yield row


def river_rows(rows: pd.DataFrame, previous: str = "") -> Rows:
    """The rows as River takes them, perhaps with the `previous` label, as a "number", "one-hot" or a "category"."""
    targets, features = pd.factorize(rows["target"])[0], rows.drop(columns=["target", "concept"], errors="ignore")
    features, before = features.astype(float), pd.Series(targets).shift()
    if previous == "one-hot":
        features = features.join(pd.get_dummies(before, prefix="previous", dtype=float))
    elif previous:
        features["previous"] = before.map(repr) if previous == "category" else before.fillna(0)
    return list(zip(features.to_dict("records"), targets.tolist(), strict=True))


def arf(previous: str) -> Any:
    from river.forest import ARFClassifier

    return ARFClassifier(nominal_attributes=["previous"] if previous == "category" else None, seed=0)


def prequential(model: Any, rows: Rows) -> tuple[float, float]:
    """A River model's accuracy, and its rows a second."""
    right, began = 0, time.perf_counter()
    for x, y in rows:
        right += model.predict_one(x) == y
        model.learn_one(x, y)
    return right / len(rows), len(rows) / (time.perf_counter() - began)


@experiment
def forests(lab: Lab) -> Iterator[Row]:
    """River's forests on those tables, and `gltmn.river.Classifier`

    Each forest has whichever form of the previous label suits it best. A category is slow, so only ARF tries that.
    """
    from river.ensemble import SRPClassifier
    from river.tree import HoeffdingTreeClassifier

    from gltmn.river import Classifier

    for name, rows in every_table(lab).items():
        trials: list[tuple[str, str, Any]] = [("SRP", form, SRPClassifier(seed=0)) for form in ("number", "one-hot")]
        forms = ("number", "one-hot", "category") if rows["target"].nunique() > 2 else ("number", "one-hot")
        trials += [("ARF", form, arf(form)) for form in forms]
        if name in RECURRING:
            trials += [("a Hoeffding tree", "", HoeffdingTreeClassifier()), ("`Classifier()`", "", Classifier())]
            trials += [("`Classifier` around that tree", "", Classifier(expert=HoeffdingTreeClassifier()))]
        for label, form, model in trials:
            accuracy, _ = prequential(model, river_rows(rows, form))
            yield {"table": name, "model": label, "previous_label": form, "accuracy": accuracy}


@experiment
def table_speed(lab: Lab) -> Iterator[Row]:
    """rows a second, in turns with River's forest

    The forest is given its rows ready made, as numbers, which it reads fastest.
    """
    for name, rows in every_table(lab).items():
        for turn in range(2):
            _, theirs = prequential(arf("number"), river_rows(rows, "number"))
            with tempfile.TemporaryDirectory() as scratch:  # a stored run would not be timed again
                (model,) = trained(replace(lab, folder=Path(scratch)), name, rows, "gltmn-hybrid")
                yield {"table": name, "turn": turn, "ARF": theirs, "gltmn-hybrid": model.metrics["tokens_per_second"]}


def _per_cent(rows: pd.DataFrame) -> pd.DataFrame:
    """A row for each table, and a column for each model."""
    cells = (100 * rows["accuracy"]).groupby([rows["table"], rows["model"]], sort=False).apply(mean_and_spread, 1)
    return cells.unstack().loc[rows["table"].unique()].rename(index="`{}`".format)


def _best_forests() -> pd.DataFrame:
    return published("forests").groupby(["table", "model"], sort=False, as_index=False)["accuracy"].max()


@table
def table_accuracy() -> pd.DataFrame:
    rows, models = pd.concat([published("tables"), _best_forests()], ignore_index=True), ["ARF", "SRP", "gltmn-hybrid"]
    cells = _per_cent(rows)[["majority", "last-label", *models]]
    means = rows[rows["table"].isin(DRIFTING)].groupby(["model", "table"])["accuracy"].mean().groupby("model").mean()
    cells.loc["mean, without `still`"] = (100 * means).map("{:.1f}".format)
    return cells


@table
def table_ablation() -> pd.DataFrame:
    cells = _per_cent(published("tables").query("seed == 0"))
    return cells.rename(columns={"gltmn-hybrid": "both"})[[*ABLATIONS, "both"]]


@table
def table_contexts() -> pd.DataFrame:
    def listed(counts: pd.Series) -> str:
        return ", ".join(f"{count:.0f}" for count in counts)

    by_table = published("tables").query("model == 'gltmn-hybrid'").groupby("table", sort=False)
    cells = {
        "concepts": by_table["concepts"].first().map("{:.0f}".format, na_action="ignore").fillna("not known"),
        "contexts": by_table["contexts"].apply(listed),
        "adjusted Rand": by_table["adjusted_rand"].apply(mean_and_spread, 2),
        "contexts if shuffled": by_table["contexts_if_shuffled"].apply(listed),
    }
    return pd.DataFrame(cells).rename(index="`{}`".format)


@table
def wrapped() -> pd.DataFrame:
    cells = _per_cent(_best_forests().query("model not in ['ARF', 'SRP']"))
    return cells[["a Hoeffding tree", "`Classifier` around that tree", "`Classifier()`"]]


@table
def table_speed_table() -> pd.DataFrame:
    best = published("table-speed").groupby("table", sort=False)[["ARF", "gltmn-hybrid"]].max()
    ratio = (best["gltmn-hybrid"] / best["ARF"]).map("{:.1f}".format)
    return best.map("{:,.0f}".format).assign(ratio=ratio).rename(index="`{}`".format)
