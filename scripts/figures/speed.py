"""The times of docs/performance.md. Run these with nothing else running."""

import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from statistics import quantiles
from typing import Any

import pandas as pd

from gltmn.bench.benchmark import benchmark
from gltmn.bench.scale import over_history, over_modules, whole_run
from gltmn.data.documents import DocumentStream
from gltmn.experiment import Config

from .documents import zpaq
from .lab import Lab, Row, experiment, published
from .pages import table


def alone(measure: Callable[..., Any], *arguments: Any) -> Any:
    """`measure`'s result from a new process, whose peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


@experiment
def batch_speed(lab: Lab) -> Iterator[Row]:
    """the time of a batch, beside plain PyTorch"""
    cases: list[tuple[str, str, dict[str, Any]]] = [
        ("NEWS", "12 × 64", {}),
        ("NEWS", "30 × 200", {"preset": "paper"}),
        ("NEWS", "30 × 200", {"preset": "paper", "models": "plastic"}),
        ("NEWS", "1 × 192", {"models": "gltmn-recall", "rows": 1, "steps": 100}),
        ("DOMAINS", "8 × 64", {"level": "word"}),
    ]
    corpora = {"NEWS": lab.data.news(), "DOMAINS": lab.data.domains()}
    for corpus, modules, given in cases:
        found = alone(benchmark, Config(corpus=corpora[corpus], device="cpu", **given), 20)
        low, middle, high = quantiles(found.tuned, method="inclusive")
        flags = " ".join(f"--{name} {value}" for name, value in ({"corpus": corpus} | given).items())
        seconds = {"low": low, "median": middle, "high": high, "reference": quantiles(found.reference)[1]}
        times = {f"{name}_ms": 1000 * value for name, value in seconds.items()}
        yield {"flags": flags, "modules": modules} | times | {"peak_gb": found.peak / 1e9}


@experiment
def module_speed(lab: Lab) -> Iterator[Row]:
    """the time of a batch as the memory grows"""
    config = Config(corpus=lab.data.news(), models="gltmn,gltmn-recall", device="cpu")
    yield from over_modules(config).reset_index().to_dict("records")


@experiment
def update_speed(lab: Lab) -> Iterator[Row]:
    """the time of an update, after a short history and a long one"""
    for corpus in ("addresses", "sales"):
        found = over_history(Config(corpus=corpus, models="gltmn-hybrid", device="cpu"))
        yield from found.reset_index().assign(corpus=corpus).to_dict("records")


@experiment
def document_speed(lab: Lab) -> Iterator[Row]:
    """a whole run on documents, in turns with zpaq"""
    for name in ("mixed", "logs"):
        stream = DocumentStream(lab.data.stream(name))
        text, began = stream.text(0, stream.tokens), time.perf_counter()
        zpaq(text)
        row = {"stream": name, "bytes": len(text), "zpaq": len(text) / (time.perf_counter() - began)}
        yield row | alone(whole_run, Config(corpus=lab.data.stream(name), models="gltmn-hybrid")).to_dict()


@table
def batch_speed_table() -> pd.DataFrame:
    cells = [
        {
            "flags": f"`{row.flags}`",
            "modules": row.modules,
            "time a batch": f"{row.median_ms:.1f} ms ({row.low_ms:.1f} to {row.high_ms:.1f})",
            "reference": f"{row.reference_ms:.1f} ms",
            "peak memory": f"{row.peak_gb:.2f} GB",
        }
        for row in published("batch-speed").itertuples()
    ]
    return pd.DataFrame(cells).set_index("flags")


@table
def module_speed_table() -> pd.DataFrame:
    return published("module-speed").set_index("modules").map("{:.1f}".format).rename(columns="`{}`".format)


@table
def update_speed_table() -> pd.DataFrame:
    rows = published("update-speed").set_index("corpus").rename(index="`{}`".format)
    forms = {"history, tokens": "{:,}", "seconds": "{:.1f}", "ratio": "{:.2f}"}
    return pd.DataFrame({name: rows[name].map(form.format) for name, form in forms.items()})


@table
def document_speed_table() -> pd.DataFrame:
    rows = published("document-speed").set_index("stream").rename(index="`{}`".format)
    cells = {
        "kB of text": (rows["bytes"] / 1000).map("{:.0f}".format),
        "kB a second": (rows["tokens_per_second"] / 1000).map("{:.0f}".format),
        "zpaq": (rows["zpaq"] / 1000).map("{:.0f}".format),
        "share of its speed": (rows["tokens_per_second"] / rows["zpaq"]).map("{:.2f}".format),
        "run folder": rows["folder, MB"].map("{:.0f} MB".format),
        "peak memory": rows["peak memory, GB"].map("{:.2f} GB".format),
    }
    return pd.DataFrame(cells)
