"""What every experiment uses: its data, its runs, and the place where its results are published."""

import json
import subprocess
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from matplotlib.figure import Figure

from gltmn.bench.benchmark import hardware
from gltmn.experiment import Config, run
from gltmn.runs.folder import ModelRun, Run

from .data import Data

ROOT = Path(__file__).parents[2]
PUBLISHED = ROOT / "reports" / "published"
IMAGES = ROOT / "docs" / "images"
SEEDS = range(3)
Row = dict[str, Any]


@dataclass(frozen=True)
class Lab:
    """One experiment's `data`, and the `folder` of its runs. A run that is there already is resumed."""

    data: Data
    folder: Path
    workers: int | None = None  # of a sweep

    def run(self, name: str, stream: Any = None, test: Any = None, **parameters: Any) -> Run:
        config = Config(**parameters, device="cpu", out=self.folder / name)
        return run(config, stream=stream, test=test, report=False)

    def seeds(self, name: str = "seed", **parameters: Any) -> list[Run]:
        return [self.run(f"{name}{seed}", seed=seed, **parameters) for seed in SEEDS]


Experiment = Callable[[Lab], Iterable[Row]]
EXPERIMENTS: dict[str, Experiment] = {}


def experiment(measure: Experiment) -> Experiment:
    """Register `measure`, whose rows become reports/published/NAME.csv."""
    EXPERIMENTS[measure.__name__.replace("_", "-")] = measure
    return measure


def scores(model: ModelRun, metrics: Iterable[str]) -> Row:
    return {"model": model.name, "seed": model.config["seed"]} | {name: model.metrics.get(name) for name in metrics}


def save_picture(figure: Figure, name: str) -> None:
    figure.savefig(IMAGES / f"{name}.png", dpi=100)


def commit() -> str:
    """The checkout's commit, marked if the package or the scripts differ from it."""

    def git(*arguments: str) -> str:
        return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True, check=True).stdout.strip()

    return git("rev-parse", "--short", "HEAD") + ("-edited" if git("status", "--porcelain", "gltmn", "scripts") else "")


def publish(name: str, lab: Lab) -> None:
    """Run the experiment `name`. Its results are replaced only once it has finished."""
    about = {"commit": commit(), "processor": hardware(torch.device("cpu")), "torch": torch.__version__}
    rows = pd.DataFrame(EXPERIMENTS[name](lab)).round(4)
    rows.to_csv(PUBLISHED / f"{name}.csv", index=False)
    (PUBLISHED / f"{name}.json").write_text(json.dumps(about | {"date": str(date.today())}, indent=1) + "\n", "utf-8")


def published(name: str) -> pd.DataFrame:
    return pd.read_csv(PUBLISHED / f"{name}.csv")


def provenance(name: str) -> dict[str, str]:
    """What measured the experiment `name`. It is empty if that has not been run."""
    return dict(json.loads(file.read_bytes())) if (file := PUBLISHED / f"{name}.json").exists() else {}
