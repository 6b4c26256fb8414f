"""Add the README, the changelog and the pages of docs/ to the site that `nbdev_docs` builds.

Quarto runs this first, as nbs/_quarto.yml tells it to, in nbdev's copy of nbs/. That copy is the root of the site, so
every link into or out of nbs/ is rewritten.
"""

import json
import os
import re
import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NOTEBOOKS = ROOT / "nbs"
RENAMED = {ROOT / "README.md": "overview.md", ROOT / "CHANGELOG.md": "changelog.md"}
FENCE = r"^ *```.*?^ *```"
# Code comes first in each pattern, so that what only looks like a link or a heading is passed over.
LINK = re.compile(rf"{FENCE}|`[^`\n]*`|\]\((?!\w+:)(?P<path>[^)#\s]*)(?P<anchor>#[^)\s]*)?\)", re.DOTALL | re.MULTILINE)
HEADING = re.compile(rf"{FENCE}|^#+ (?P<title>[^\n]+)", re.DOTALL | re.MULTILINE)


def pages() -> list[Path]:
    return [*RENAMED, *sorted(ROOT.glob("docs/*.md"))]


def anchor(title: str) -> str:
    """The anchor that GitHub gives a heading."""
    return re.sub(r"[^\w\- ]", "", re.sub(r"\]\([^)]*\)", "", title).strip().lower()).replace(" ", "-")


def place(file: Path, site: Path) -> Path:
    """Where a file of the repository is in the site."""
    return site / RENAMED.get(file, file.relative_to(NOTEBOOKS if file.is_relative_to(NOTEBOOKS) else ROOT))


def relink(text: str, source: Path, site: Path) -> str:
    """The markdown of `source`, with its links as the site needs them. Files that it links to are copied there."""

    def moved(link: re.Match[str]) -> str:
        if not link["path"]:
            return link[0]
        target = (source.parent / link["path"]).resolve()
        if target.is_file() and target not in pages() and not target.is_relative_to(NOTEBOOKS):
            place(target, site).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(target, place(target, site))
        path = Path(os.path.relpath(place(target, site), place(source, site).parent))
        return f"]({path.as_posix()}{link['anchor'] or ''})"

    return LINK.sub(moved, text)


def as_page(text: str) -> str:
    """Markdown with its first heading as the title, and GitHub's anchors on the others."""
    title, _, body = text.partition("\n")
    body = HEADING.sub(lambda found: f"{found[0]} {{#{anchor(found['title'])}}}" if found["title"] else found[0], body)
    return f"---\ntitle: {json.dumps(title.removeprefix('# '))}\n---\n{body}"


def stage(site: Path) -> None:
    for page in pages():
        place(page, site).parent.mkdir(parents=True, exist_ok=True)
        place(page, site).write_text(as_page(relink(page.read_text("utf-8"), page, site)), "utf-8")
    for copy in site.rglob("*.ipynb"):
        notebook, source = json.loads(copy.read_text("utf-8")), NOTEBOOKS / copy.relative_to(site)
        for cell in notebook["cells"]:
            if cell["cell_type"] == "markdown":
                cell["source"] = relink("".join(cell["source"]), source, site).splitlines(keepends=True)
        copy.write_text(json.dumps(notebook), "utf-8")


if __name__ == "__main__":
    stage(ROOT / "_proc")
