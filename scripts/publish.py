"""Turn run folders into the small result files and pictures that the docs quote.

    python scripts/publish.py NAME RUN... [--figures] [--animation]

It writes reports/published/NAME.csv, and puts each table of `gltmn export --spread sd` wherever a page of the docs has
the lines <!-- export NAME TABLE --> and <!-- end -->. It prints the figures, as mean and standard deviation over the
runs, then gltmn's paired differences from the other models, with 95% intervals, and the share of fragments in which it
is behind each. Pictures are drawn from the first run, into docs/images/. The animation needs Chromium.
"""

import argparse
import io
import re
import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from PIL import Image
from playwright.sync_api import sync_playwright

from gltmn.analysis.cache import plot_cache
from gltmn.analysis.contexts import context_table, delays, plot_contexts, purity
from gltmn.analysis.memory import play_memory
from gltmn.analysis.recovery import plot_recovery
from gltmn.analysis.style import NothingToShow
from gltmn.analysis.weights import cluster_fragments, fragment_weights, plot_weights
from gltmn.metrics import METRICS, PROBE_METRICS, second_half
from gltmn.report.export import export
from gltmn.runs.folder import Run
from gltmn.runs.sweep import interval, spell

DOCS = Path(__file__).parent.parent / "docs"
IMAGES = DOCS / "images"
PUBLISHED = Path(__file__).parent.parent / "reports" / "published"


def results(runs: list[Run]) -> pd.DataFrame:
    """A row for each model, seed and class. The class "all" is the whole stream."""
    rows = []
    for model in (model for run in runs for model in run.models.values()):
        overall = {metric: model.metrics[metric] for metric in METRICS}
        if model.has_probes:
            held_out = model.probes[model.probes.index >= len(model.log) / 2].mean(axis=None)
            overall |= {metric: model.metrics[metric] for metric in PROBE_METRICS} | {"held_out_loss": held_out}
        if model.has_contexts:
            table = context_table(model)
            overall |= {"contexts": len(table), "purity": purity(table), "delay": delays(model).mean()}
        elif model.has_weights:
            found = cluster_fragments(fragment_weights(model))
            overall |= {"adjusted_rand": found.adjusted_rand, "silhouette": found.silhouette}
        about = {"model": model.name, "seed": model.config["seed"], "corpus_hash": model.config["corpus_hash"][:12]}
        rows += [about | {"class": name} | row for name, row in ({"all": overall} | model.metrics["by_class"]).items()]
    return pd.DataFrame(rows).drop(columns="reasons").round(4)


def spread(values: pd.Series) -> str:
    return f"{values.mean():.2f}" + (f" ± {values.std():.2f}" if len(values) > 1 else "")


def differences(table: pd.DataFrame) -> pd.DataFrame:
    """gltmn minus each model, seed by seed."""
    metrics = table.columns.intersection([*METRICS, *PROBE_METRICS, "held_out_loss"])
    by_seed = table[table["class"] == "all"].pivot(index="seed", columns="model", values=metrics)
    minus = by_seed.rsub(by_seed.xs("gltmn", axis=1, level="model"), level=0)
    return minus.apply(lambda values: spell(interval(values), "+")).unstack(0).drop(index="gltmn")


def fragments_behind(runs: list[Run]) -> pd.Series:
    """The share of the scored fragments in which gltmn's loss is above each other model's."""
    losses = {
        (model.name, model.config["seed"]): second_half(model.log).groupby("sequence")["loss"].mean()
        for run in runs
        for model in run.models.values()
    }
    by_model = pd.concat(losses).unstack(0)
    return by_model.drop(columns="gltmn").lt(by_model["gltmn"], axis=0).mean()


def paste_tables(name: str, runs: list[Run]) -> None:
    with TemporaryDirectory() as folder:
        tables = {path.stem: path.read_text("utf-8") for path in export(runs, folder, "sd") if path.suffix == ".md"}
    marked = re.compile(rf"(<!-- export {re.escape(name)} (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
    for page in DOCS.glob("*.md"):
        page.write_text(marked.sub(lambda m: f"{m[1]}\n{tables[m[2]]}\n{m[3]}", page.read_text("utf-8")), "utf-8")


def save_figures(name: str, run: Run) -> None:
    plot_weights(run["gltmn"]).savefig(IMAGES / f"{name}-weights.png", dpi=100)
    plot_contexts(run["gltmn-recall"]).savefig(IMAGES / f"{name}-contexts.png", dpi=100)
    plot_recovery(run.models).savefig(IMAGES / f"{name}-recovery.png", dpi=100)
    with suppress(NothingToShow):
        plot_cache(run).savefig(IMAGES / f"{name}-cache.png", dpi=100)


def save_animation(name: str, run: Run, frames: int = 36, glide: int = 5) -> None:
    """The first frames of the report's animation, as a GIF."""
    pictures = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        page.set_viewport_size({"width": 900, "height": 600})
        page.set_content(str(play_memory(run["gltmn"]).data))
        for frame in range(1, frames + 1):
            page.get_by_label("Frame").fill(str(frame))
            for step in range(1, glide + 1):
                page.evaluate("t => document.getAnimations().forEach(a => (a.pause(), a.currentTime = t))", 99 * step)
                pictures.append(Image.open(io.BytesIO(page.locator(".gltmn-view").screenshot())).convert("RGB"))
    palette = pictures[-1].quantize(96, Image.Quantize.FASTOCTREE)
    first, *rest = (picture.quantize(palette=palette, dither=Image.Dither.NONE) for picture in pictures)
    durations = ([70] * (glide - 1) + [450]) * frames
    first.save(IMAGES / f"{name}-memory.gif", save_all=True, append_images=rest, duration=durations, loop=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name")
    parser.add_argument("runs", nargs="+", type=Run)
    parser.add_argument("--figures", action="store_true")
    parser.add_argument("--animation", action="store_true")
    arguments = parser.parse_args()

    table = results(arguments.runs)
    table.to_csv(PUBLISHED / f"{arguments.name}.csv", index=False)
    print(table.drop(columns=["seed", "corpus_hash"]).groupby(["class", "model"], sort=False).agg(spread).to_string())
    if "gltmn" in set(table["model"]):
        print(differences(table).to_string())
        print(fragments_behind(arguments.runs).to_string())
    paste_tables(arguments.name, arguments.runs)
    if arguments.figures:
        save_figures(arguments.name, arguments.runs[0])
    if arguments.animation:
        save_animation(arguments.name, arguments.runs[0])


if __name__ == "__main__":
    main()
