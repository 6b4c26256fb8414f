"""What `nbdev_docs` does to a notebook before Quarto sees it."""

import pytest
from helpers import ROOT
from nbdev.doclinks import nbpath2html
from nbdev.process import read_nb
from nbdev.processors import FilterDefaults

NOTEBOOKS = sorted(
    path for path in ROOT.glob("nbs/**/*.ipynb") if not {".ipynb_checkpoints", "reports"} & {*path.parts}
)
PARTLY_RUN = [path for path in NOTEBOOKS if b"#| eval: false" in path.read_bytes()]


def test_no_two_notebooks_share_a_page():
    assert len({nbpath2html(path) for path in NOTEBOOKS}) == len(NOTEBOOKS)


@pytest.mark.parametrize("path", PARTLY_RUN, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_notebook_with_cells_that_are_not_run_still_makes_a_page(path, monkeypatch):
    monkeypatch.chdir(ROOT)
    notebook = read_nb(path)
    FilterDefaults()(notebook)
    assert notebook.frontmatter_["title"]
