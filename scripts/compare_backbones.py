"""Turn runs on labelled documents with a backbone into the tables of nbs/backbones.ipynb.

    python scripts/compare_backbones.py RUN...

It writes reports/published/backbones.csv.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gltmn.analysis.contexts import adjusted_rand
from gltmn.runs.folder import ModelRun, Run
from gltmn.runs.tracked import hindsight_metrics

PUBLISHED = Path(__file__).parent.parent / "reports" / "published"


def after_switches(model: ModelRun, tokens: int = 256) -> float:
    """Perplexity on these `tokens` after each switch of the second half. A document's bits are spread evenly."""
    table = model.documents
    bits = np.repeat((table["bits"] / table["tokens"]).to_numpy(), table["tokens"])
    starts = (table["tokens"].cumsum() - table["tokens"])[table["label"] != table["label"].shift()]
    chosen = np.zeros(len(bits), bool)
    for start in starts[starts >= len(bits) / 2]:
        chosen[start : start + tokens] = True
    return float(2 ** bits[chosen].mean())


def results(model: ModelRun) -> dict[str, Any]:
    config = model.config
    row = {"stream": Path(config["corpus"]).stem, "tokens": config["stream_tokens"], "model": model.name}
    row |= {name: config[name] for name in ("backbone", "backbone_revision", "dtype", "seed")}
    row |= {name: model.metrics[name] for name in ("perplexity", "bits_per_byte")}
    row["after_switch"] = after_switches(model)
    if model.has_contexts:
        row |= {"contexts": model.documents["context"].nunique(), "adjusted_rand": adjusted_rand(model)}
        row |= hindsight_metrics(model)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="+", type=Run)
    table = pd.DataFrame(results(model) for run in parser.parse_args().runs for model in run.models.values()).round(4)
    table.to_csv(PUBLISHED / "backbones.csv", index=False)
    print(table.drop(columns="backbone_revision").to_string(index=False))


if __name__ == "__main__":
    main()
