"""The manual agrees with the code, and its links lead somewhere."""

import json
import re
import runpy
from functools import cache
from types import SimpleNamespace

import pytest
import yaml
from helpers import ROOT

from gltmn.cli import main
from gltmn.config.parameters import PARAMETERS, TOPICS, Config
from gltmn.metrics import ALL_METRICS

reference, site = (
    SimpleNamespace(**runpy.run_path(str(ROOT / "scripts" / name))) for name in ("write_reference.py", "stage_site.py")
)
SOURCES = [*site.pages(), *reference.notebooks()]


@cache
def prose(path):
    if path.suffix == ".md":
        return path.read_text()
    cells = json.loads(path.read_text())["cells"]
    return "\n\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")


def anchors(path):
    return {f"#{site.anchor(found['title'])}" for found in site.HEADING.finditer(prose(path)) if found["title"]}


def test_the_reference_is_current():
    stale = [path.name for path, text in reference.reference() if text != path.read_text()]
    assert not stale, "Run python scripts/write_reference.py"


def test_every_public_name_has_a_docstring_and_an_example():
    rows = re.findall(r"^\| `gltmn[\w.]*` \|.*", prose(ROOT / "docs/python.md"), re.MULTILINE)
    assert len(rows) > 80
    assert not [row for row in rows if "NO DOCSTRING" in row or "NO EXAMPLE" in row]


def test_every_parameter_and_metric_is_explained():
    assert set(PARAMETERS) == set(
        re.findall(r"^\| `(\w+)` \|", prose(ROOT / "docs/parameters.md").split("## Presets")[0], re.MULTILINE)
    )
    assert not [name for name in ALL_METRICS if f"| `{name}` |" not in prose(ROOT / "docs/concepts.md")]


def test_help_lists_the_parameters_by_topic(capsys):
    with pytest.raises(SystemExit):
        main(["run", "--help"])
    sections = dict(part.split(":\n", 1) for part in capsys.readouterr().out.split("\n\n")[1:])
    for topic, names in TOPICS.items():
        assert re.findall(r"^  --([\w-]+)", sections[topic], re.MULTILINE) == names.replace("_", "-").split()


def test_every_link_and_anchor_resolves():
    links = [(path, link) for path in SOURCES for link in site.LINK.finditer(prose(path)) if link["path"] is not None]
    broken = []
    for path, link in links:
        target = (path.parent / link["path"]).resolve() if link["path"] else path
        # A folder has no page in the site.
        if not target.is_file() or (link["anchor"] and link["anchor"] not in anchors(target)):
            broken.append(f"{path.relative_to(ROOT)}: {link[0]}")
    assert len(links) > 500
    assert not broken, "\n".join(broken)


def test_the_sidebar_has_every_page_and_no_other():
    def entries(item):
        if isinstance(item, dict):
            return entries(item.get("contents") or item.get("auto") or item["href"])
        return [item] if isinstance(item, str) else [entry for one in item for entry in entries(one)]

    nbs = ROOT / "nbs"
    listed = set()
    for entry in entries(yaml.safe_load((nbs / "_quarto.yml").read_text())["website"]["sidebar"]):
        listed |= set(nbs.glob(entry.lstrip("/"))) or {nbs / entry}
    assert listed == {site.place(path, nbs) for path in SOURCES}


def test_staging_rewrites_links_into_and_out_of_the_notebooks(tmp_path):
    cell = {"cell_type": "markdown", "source": ["[a](../../README.md#limits) [b](../index.ipynb) `f[0](../../x)`"]}
    notebook = tmp_path / "examples/mine.ipynb"
    notebook.parent.mkdir()
    notebook.write_text(json.dumps({"cells": [cell]}))
    for _ in range(2):  # nbdev keeps its copy from one build to the next
        site.stage(tmp_path)
        assert prose.__wrapped__(notebook) == "[a](../overview.md#limits) [b](../index.ipynb) `f[0](../../x)`"
    concepts = (tmp_path / "docs/concepts.md").read_text()
    assert concepts.startswith('---\ntitle: "Concepts"') and "](../00_gltmn.ipynb)" in concepts
    assert "{#which-model-should-i-use}" in concepts and (tmp_path / "docs/images/concepts.svg").is_file()


@pytest.mark.parametrize("group", Config.__mro__[:-1], ids=lambda group: group.__name__)
def test_each_group_of_parameters_has_a_docstring(group):
    """Without one, a dataclass takes its signature as its docstring, and Pandoc takes minutes over those brackets."""
    assert not group.__doc__.startswith(f"{group.__name__}(")
