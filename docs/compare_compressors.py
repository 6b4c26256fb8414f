"""Set runs on documents beside two compressors, on the same bytes.

    python docs/compare_compressors.py RUN...

It writes reports/published/documents.csv. Each run's corpus must still be where it was. It needs `zpaq` on PATH, and
`pip install pyppmd`.
"""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyppmd
from sklearn.metrics import adjusted_rand_score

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


def results(run: Run) -> Iterator[dict[str, Any]]:
    for name, model in run.models.items():
        row = {"model": name, "bits_per_byte": model.metrics["bits_per_byte"]}
        row["bytes_per_second"] = round(model.metrics["tokens_per_second"])
        if "context" in (table := model.documents):
            row["contexts"] = table["context"].nunique()
            if len(run.classes) > 1:
                row["adjusted_rand"] = adjusted_rand_score(table["label"], table["context"])
        yield row
    stream = DocumentStream(run.first.config["corpus"])
    text = stream.text(0, stream.tokens)
    for name, compress in {"zpaq -m5": zpaq, "PPMd": ppmd}.items():
        began = time.perf_counter()
        bits = 8 * compress(text) / len(text)
        yield {
            "model": name,
            "bits_per_byte": bits,
            "bytes_per_second": round(len(text) / (time.perf_counter() - began)),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="+", type=Run)
    rows = [{"stream": run.name} | row for run in parser.parse_args().runs for row in results(run)]
    table = pd.DataFrame(rows).round(4)
    table.to_csv(PUBLISHED / "documents.csv", index=False)
    print(table.to_string(index=False))


if __name__ == "__main__":
    main()
