"""Perplexity against the room for contexts, from the runs of docs/results.md.

    python scripts/publish_room.py RUN...

It writes reports/published/room.csv and docs/images/room.png.
"""

import sys
from pathlib import Path

import pandas as pd
import seaborn as sns

from gltmn.analysis.style import new_figure
from gltmn.runs.folder import Run

DOCS = Path(__file__).parent.parent / "docs"


def main() -> None:
    table = pd.DataFrame(
        {name: model.config[name] for name in ("languages", "seed", "room", "when_full")}
        | {"perplexity": round(model.metrics["perplexity"], 4)}
        for folder in sys.argv[1:]
        for model in Run(folder).models.values()
    )
    table.to_csv(DOCS.parent / "reports/published/room.csv", index=False)
    print(table.groupby(["languages", "when_full", "room"])["perplexity"].agg(["mean", "std"]).round(2).to_string())
    with new_figure(3) as figure:
        first, ax = table[table["languages"] == table["languages"][0]], figure.subplots()
        rules = {"hue": "when_full", "hue_order": ["refuse", "merge", "evict"]}
        sns.lineplot(first, x="room", y="perplexity", **rules, errorbar="sd", err_style="bars", marker="o", ax=ax)
        ax.set(xlabel="room, in contexts, for ten languages", xticks=sorted(set(first["room"])))
    figure.savefig(DOCS / "images/room.png", dpi=100)


if __name__ == "__main__":
    main()
