"""Set runs on documents beside two compressors on the same bytes, and beside k-means.

    python scripts/compare_compressors.py RUN...

It writes reports/published/documents.csv. Each run's corpus must still be where it was. It needs `zpaq` on PATH, and
`pip install pyppmd`.
"""

import argparse
import subprocess
import tempfile
from collections.abc import Iterator
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import pandas as pd
import pyppmd
from sklearn.cluster import KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

from gltmn.data.documents import DocumentStream
from gltmn.runs.folder import Run

PUBLISHED = Path(__file__).parent.parent / "reports" / "published"


def zpaq(text: bytes) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "x").write_bytes(text)
        subprocess.run(["zpaq", "a", "x.zpaq", "x", "-m5", "-t1"], cwd=scratch, capture_output=True, check=True)
        return Path(scratch, "x.zpaq").stat().st_size


def ppmd(text: bytes) -> int:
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


def results(run: Run) -> Iterator[dict[str, Any]]:
    for name, model in run.models.items():
        row = {"model": name, "bits_per_byte": model.metrics["bits_per_byte"]}
        if "context" in (table := model.documents):
            row["contexts"] = table["context"].nunique()
            if len(run.classes) > 1:
                row["adjusted_rand"] = adjusted_rand_score(table["label"], table["online_context"])
                row["adjusted_rand_hindsight"] = adjusted_rand_score(table["label"], table["context"])
                late = table[len(table) // 2 :]
                row["adjusted_rand_second_half"] = adjusted_rand_score(late["label"], late["online_context"])
        yield row
    stream = DocumentStream(run.first.config["corpus"])
    text = stream.text(0, stream.tokens)
    if len(run.classes) > 1:
        documents = [text[start:end] for start, end in pairwise(accumulate(run.first.documents["bytes"], initial=0))]
        yield {"model": "k-means", "adjusted_rand_hindsight": k_means(documents, run.first.documents["label"])}
    for name, compress in {"zpaq -m5": zpaq, "PPMd": ppmd}.items():
        yield {"model": name, "bits_per_byte": 8 * compress(text) / len(text)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="+", type=Run)
    rows = [{"stream": run.name} | row for run in parser.parse_args().runs for row in results(run)]
    table = pd.DataFrame(rows).round(4)
    table.to_csv(PUBLISHED / "documents.csv", index=False)
    print(table.to_string(index=False))


if __name__ == "__main__":
    main()
