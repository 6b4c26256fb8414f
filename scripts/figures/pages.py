"""The tables of the docs. Each stands between the lines <!-- table NAME --> and <!-- end -->."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import pandas as pd

from gltmn.runs.sweep import interval, spell

from .lab import EXPERIMENTS, ROOT, provenance

MARKED = re.compile(r"(<!-- table (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
TABLES: dict[str, Callable[[], pd.DataFrame]] = {}


def table(make: Callable[[], pd.DataFrame]) -> Callable[[], pd.DataFrame]:
    """Register `make`, which gives a table's cells as text. A name's last word, `table`, is left off."""
    TABLES[make.__name__.removesuffix("_table").replace("_", "-")] = make
    return make


def mean_and_spread(values: pd.Series, digits: int) -> str:
    if not len(values := values.dropna()):
        return ""
    return f"{values.mean():z,.{digits}f}" + (f" ± {values.std():,.{digits}f}" if len(values) > 1 else "")


def over_seeds(rows: pd.DataFrame, columns: Mapping[str, tuple[str, int]], by: str = "model") -> pd.DataFrame:
    """A row for each value of `by`. `columns` gives each heading its column of `rows`, and its decimals."""
    groups = rows.groupby(by, sort=False)
    cells = {heading: groups[name].apply(mean_and_spread, digits) for heading, (name, digits) in columns.items()}
    return pd.DataFrame(cells).rename(index="`{}`".format)


def differences(rows: pd.DataFrame, model: str, columns: Mapping[str, tuple[str, int]]) -> pd.DataFrame:
    """`model` minus each other one on the same streams, with half a 95% interval. A star means it leaves out 0."""
    by_seed, cells = rows.set_index(["model", "seed"]), {}
    for other in rows["model"].drop_duplicates():
        if other != model:
            minus = by_seed.loc[model, [name for name, _ in columns.values()]] - by_seed.loc[other].select_dtypes(
                "number"
            )
            cells[f"`{other}`"] = {head: spell(interval(minus[name]), "+") for head, (name, _) in columns.items()}
    return pd.DataFrame(cells).T.rename_axis(f"`{model}` minus").replace(r"\*", r"\\*", regex=True)


def markdown(cells: pd.DataFrame) -> str:
    cells = cells.fillna("").reset_index()
    rows = [cells.columns, ["---"] * cells.shape[1], *cells.to_numpy()]
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in rows)


@table
def experiments() -> pd.DataFrame:
    rows = {}
    for name, measure in EXPERIMENTS.items():
        about = provenance(name)
        rows[f"[`{name}`](../reports/published/{name}.csv)" if about else f"`{name}`"] = {
            "what it measures": (measure.__doc__ or "").split("\n")[0],
            "commit": about.get("commit", "not yet run"),
            "processor": about.get("processor", "").partition(",")[0],
        }
    return pd.DataFrame(rows).T.rename_axis("experiment")


def pages() -> Iterator[tuple[Path, str]]:
    """Each page that has a table, as it should read."""
    for page in sorted((ROOT / "docs").glob("*.md")):
        if MARKED.search(text := page.read_text("utf-8")):
            yield page, MARKED.sub(lambda found: f"{found[1]}\n{markdown(TABLES[found[2]]())}\n{found[3]}", text)
