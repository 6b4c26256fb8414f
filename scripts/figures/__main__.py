"""Measure the published figures again, from public data, and write them into the docs.

    python -m scripts.figures              every experiment
    python -m scripts.figures news room    these alone
    python -m scripts.figures --pages      no experiment: write the docs' tables from reports/published/

docs/figures.md says what each experiment needs. One that is stopped resumes, while the commit is the same.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from requests import RequestException

from gltmn.errors import GltmnError

from . import backbones, documents, images, paper, recall, speed, tables, text  # noqa: F401  (they register)
from .data import Data
from .lab import EXPERIMENTS, ROOT, Lab, commit, publish
from .pages import pages
from .sources import GITHUB, Sources


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(EXPERIMENTS))
    parser.add_argument("--pages", action="store_true", help="measure nothing")
    parser.add_argument("--data", type=Path, default=ROOT / "data", help="where downloads and benchmarks are kept")
    parser.add_argument("--runs", type=Path, help="where runs are kept (default: reports/figures/COMMIT)")
    parser.add_argument("--workers", type=int, help="trials of a sweep at once (default: one a core)")
    parser.add_argument("--host", default=GITHUB, help="a mirror of GitHub's raw files")
    parser.add_argument("--fashion", type=Path, default="/usr/share/datasets/fashion-mnist", help="its IDX files")
    given = parser.parse_args(arguments)
    if strangers := [name for name in given.names if name not in EXPERIMENTS]:
        parser.error(f"there is no experiment {strangers[0]}. Choose among {', '.join(EXPERIMENTS)}.")

    data, failures = Data(given.data / "benchmarks", Sources(given.data / "downloads", given.host), given.fashion), []
    for name in [] if given.pages else given.names or EXPERIMENTS:
        try:
            publish(name, Lab(data, (given.runs or ROOT / "reports" / "figures" / commit()) / name, given.workers))
        except (GltmnError, RequestException, ImportError, FileNotFoundError) as error:
            failures.append(f"{name} was not measured: {error}")
            print(failures[-1], file=sys.stderr)
    for page, content in list(pages()):
        page.write_text(content, "utf-8")
    if failures:
        print("\n".join(["", *failures]), file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
