"""Documents, beside two compressors on the same bytes and beside k-means. It needs `zpaq` on PATH, and pyppmd."""

import subprocess
import tempfile
from collections.abc import Iterator
from itertools import accumulate, pairwise
from pathlib import Path

import pandas as pd
from sklearn.cluster import KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

from gltmn.data.documents import DocumentStream
from gltmn.runs.folder import Run

from .lab import Lab, Row, experiment, published
from .pages import table

STREAMS = ("topics", "english", "mixed", "languages", "logs", "titles", "queries", "one-news", "shuffled")


def zpaq(text: bytes) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "x").write_bytes(text)
        subprocess.run(["zpaq", "a", "x.zpaq", "x", "-m5", "-t1"], cwd=scratch, capture_output=True, check=True)
        return Path(scratch, "x.zpaq").stat().st_size


def ppmd(text: bytes) -> int:
    import pyppmd

    return len(pyppmd.compress(text, max_order=16, mem_size=256 << 20))


def k_means(documents: list[bytes], labels: pd.Series) -> float:
    """The adjusted Rand index of k-means on TF-IDF, told the number of sources, at its best width of smoothing."""
    vectors = TfidfVectorizer(sublinear_tf=True, min_df=2, token_pattern=r"\w+|\S").fit_transform(documents)
    points, scores = pd.DataFrame(TruncatedSVD(100, random_state=0).fit_transform(vectors)), []
    for window in (1, 3, 7, 15, 31):
        smoothed = normalize(points.rolling(window, center=True, min_periods=1).mean())
        found = KMeans(labels.nunique(), n_init=10, random_state=0).fit_predict(smoothed)
        scores.append(adjusted_rand_score(labels, found))
    return float(max(scores))


def results(run: Run) -> Iterator[Row]:
    for name, model in run.models.items():
        row = {"model": name, "bits_per_byte": model.metrics["bits_per_byte"]}
        if "context" in (rows := model.documents):
            row["contexts"] = rows["context"].nunique()
            if len(run.classes) > 1:
                row["adjusted_rand"] = adjusted_rand_score(rows["label"], rows["online_context"])
                row["adjusted_rand_hindsight"] = adjusted_rand_score(rows["label"], rows["context"])
                late = rows[len(rows) // 2 :]
                row["adjusted_rand_second_half"] = adjusted_rand_score(late["label"], late["online_context"])
        yield row
    stream = DocumentStream(run.first.config["corpus"])
    text = stream.text(0, stream.tokens)
    if len(run.classes) > 1:
        documents = [text[start:end] for start, end in pairwise(accumulate(run.first.documents["bytes"], initial=0))]
        yield {"model": "k-means", "adjusted_rand_hindsight": k_means(documents, run.first.documents["label"])}
    for name, compress in {"zpaq -m5": zpaq, "PPMd": ppmd}.items():
        yield {"model": name, "bits_per_byte": 8 * compress(text) / len(text)}


@experiment
def documents(lab: Lab) -> Iterator[Row]:
    """the sources found in streams of documents, and bits a byte"""
    for name in STREAMS:
        run = lab.run(name, corpus=lab.data.stream(name), label_field="source", models="ngram,gltmn-hybrid")
        yield from ({"stream": name, "sources": len(run.classes)} | row for row in results(run))


@table
def sources() -> pd.DataFrame:
    rows = published("documents").set_index(["model", "stream"])
    ours = rows.loc["gltmn-hybrid"]
    indices = {
        "in hindsight": ours["adjusted_rand_hindsight"],
        "online": ours["adjusted_rand"],
        "online, second half": ours["adjusted_rand_second_half"],
        "k-means": rows.loc["k-means", "adjusted_rand_hindsight"],
    }
    cells = pd.DataFrame(indices).reindex(ours.index).map("{:z.2f}".format, na_action="ignore")
    return ours[["sources", "contexts"]].astype(int).join(cells).rename(index="`{}`".format)


@table
def bits() -> pd.DataFrame:
    rows = published("documents").pivot(index="stream", columns="model", values="bits_per_byte").loc[list(STREAMS)]
    cells = rows[["PPMd", "zpaq -m5", "ngram", "gltmn-hybrid"]].map("{:.3f}".format).rename(columns="`{}`".format)
    cells["against zpaq"] = (rows["gltmn-hybrid"] / rows["zpaq -m5"] - 1).map("{:+.1%}".format)
    return cells.rename(index="`{}`".format)
