"""What `nbdev_docs` does to a notebook before Quarto sees it."""

import pytest
from helpers import ROOT
from nbdev.process import read_nb
from nbdev.processors import FilterDefaults

PARTLY_RUN = [path for path in sorted((ROOT / "nbs").glob("[!.]*/*.ipynb")) if b"#| eval: false" in path.read_bytes()]


@pytest.mark.parametrize("path", PARTLY_RUN, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_notebook_with_cells_that_are_not_run_still_makes_a_page(path, monkeypatch):
    monkeypatch.chdir(ROOT)
    notebook = read_nb(path)
    FilterDefaults()(notebook)
    assert notebook.frontmatter_["title"]
