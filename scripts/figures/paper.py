"""The first column of the paper's Table 1, at the paper's size, and the search that chose its settings."""

import re
from collections.abc import Iterator

import pandas as pd

from gltmn.experiment import Config
from gltmn.metrics import METRICS
from gltmn.report.paper import PaperColumn
from gltmn.reproduce import reproduce

from .lab import SEEDS, Lab, Row, experiment, published, scores
from .pages import differences, over_seeds, table
from .text import COLUMNS

CANDIDATES = (
    "gltmn(stm=10,iterations=2)",
    "gltmn(stm=15,iterations=2)",
    "gltmn(stm=10,iterations=2,period=5000)",
    "gltmn(stm=10,iterations=2,period=20000)",
    "plastic",
    "plastic(iterations=2)",
    "poe",
    "poe(iterations=2)",
)


@experiment
def paper_search(lab: Lab) -> Iterator[Row]:
    """settings for Table 1, on the `dev` split"""
    stream = {"corpus": lab.data.news(), "preset": "paper", "fragments": 50, "split": "dev", "seed": 100}
    for model in CANDIDATES:
        name = re.sub(r"[^\w.]", "-", model).rstrip("-")
        yield scores(lab.run(f"{name}-seed100", models=model, **stream).first, METRICS)


def _column(lab: Lab, model: str) -> Iterator[Row]:
    config = Config(preset="paper", models=model, device="cpu", out=lab.folder)
    found = reproduce(config, news=lab.data.news(), columns="news-10k", seeds=SEEDS, workers=lab.workers, report=False)
    found.check()
    yield from found.table[["model", "settings", "seed", *METRICS]].to_dict("records")


# Each takes an hour or more of one core, so each is published alone.
@experiment
def paper_gltmn(lab: Lab) -> Iterator[Row]:
    """`gltmn reproduce` on the news at `lam` 10k, for `gltmn`"""
    return _column(lab, "gltmn")


@experiment
def paper_poe(lab: Lab) -> Iterator[Row]:
    """the same for `poe`"""
    return _column(lab, "poe")


@experiment
def paper_plastic(lab: Lab) -> Iterator[Row]:
    """the same for `plastic`"""
    return _column(lab, "plastic")


@table
def paper_search_table() -> pd.DataFrame:
    return over_seeds(published("paper-search"), COLUMNS).rename_axis("candidate")


def _test_rows() -> pd.DataFrame:
    return pd.concat(published(f"paper-{model}") for model in ("gltmn", "poe", "plastic"))


@table
def table_1_table() -> pd.DataFrame:
    def theirs(model: str) -> str:
        figures = [PaperColumn("char", 10_000).figure(model, metric) for metric in ("perplexity", "confusion")]
        return " / ".join(f"{figure:g}" for figure in figures if figure is not None)

    rows = _test_rows()
    return over_seeds(rows, COLUMNS).assign(**{"the paper's": [theirs(model) for model in rows["model"].unique()]})


@table
def table_1_differences() -> pd.DataFrame:
    return differences(_test_rows(), "gltmn", COLUMNS)
