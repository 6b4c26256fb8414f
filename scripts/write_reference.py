"""Write the reference's tables from the code, and the parameters of nbs/run.ipynb and nbs/sweep.ipynb.

    python scripts/write_reference.py

In a page of docs/, it fills what lies between `<!-- reference TABLE ARGUMENTS -->` and `<!-- end -->`.
"""

import inspect
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, get_args

from gltmn.catalogue import model_names, recipes
from gltmn.config.kinds import CLASSES, DIGITS, DOCUMENTS, EXAMPLES, TABLE, TESTED
from gltmn.config.parameters import AUTO, PARAMETERS, TOPICS
from gltmn.config.presets import MODELS_ON_A_BACKBONE, preset_values
from gltmn.models.parts import NAMED
from gltmn.models.registry import Entry, built_in_models, settings_of

ROOT = Path(__file__).resolve().parent.parent
PAGES = ("parameters", "models", "python")
BLOCK = re.compile(r"(<!-- reference (\w+) ([^\n]*?) ?-->\n).*?(<!-- end -->)", re.DOTALL)
STREAMS = {"text": "text", "examples": "tables", "images": "images", "backbone": "backbone"}
LEVELS = {"char": "by character or byte", "word": "by word", "class": "on examples"}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def code(names: Iterable[object]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def assignments(values: dict[str, Any]) -> str:
    return code(f"{name}={value}" for name, value in values.items())


@cache
def notebooks() -> list[Path]:
    """The notebooks, those that export nothing first. Their numbers make no difference to the order."""
    paths = [path for path in ROOT.glob("nbs/**/*.ipynb") if not {".ipynb_checkpoints", "reports"} & {*path.parts}]
    return sorted(paths, key=lambda path: (path.name[0].isdigit(), path.parent, path.stem.lstrip("0123456789_")))


def source(module: str) -> Path:
    """The notebook that exports `module`."""
    exported = Path(inspect.getfile(import_module(module)))
    match = re.search(r"File to edit: (\S+\.ipynb)", exported.read_text())
    assert match, f"{module} is not exported from a notebook"
    return (exported.parent / match[1]).resolve()


def link(text: str, notebook: Path) -> str:
    return f"[{text}](../{notebook.relative_to(ROOT).as_posix()})"


def default(name: str) -> str:
    """A parameter's default or, if the presets choose it, that of `quick` and that of `paper`."""
    value = "auto" if name == "models" else PARAMETERS[name].default
    if value == AUTO and name in preset_values("quick", "char"):
        return " / ".join(dict.fromkeys(f"`{preset_values(preset, 'char')[name]}`" for preset in ("quick", "paper")))
    return "none" if value == "" else f"`{value}`"


def meaning(name: str) -> str:
    """What `--help` says of a parameter, and its upper limit if it has one of its own."""
    notes = [note for field in get_args(PARAMETERS[name].type)[1:] for note in getattr(field, "metadata", ())]
    most = min((note.le for note in notes if hasattr(note, "le")), default=10**12)
    return str(PARAMETERS[name].metadata["meaning"]) + (f"; at most {most:,}" if most < 10**12 else "")


def parameters(topic: str) -> str:
    rows = ([f"`{name}`", default(name), meaning(name)] for name in TOPICS[topic].split())
    return table(["parameter", "default", "meaning"], rows)


def levels(_: str) -> str:
    rows = [
        [f"`{preset}`", LEVELS[level], assignments(dict(sorted(changed)))]
        for preset in ("quick", "paper")
        for level in LEVELS
        if (changed := preset_values(preset, level).items() - preset_values(preset, "char").items())
    ]
    return table(["preset", "stream", "values"], rows)


def where(preset: str, entry: Entry) -> str:
    """A key of a model's presets, with the streams in place of the level that tables and images share."""
    if preset != "class":
        return f"`{preset}`"
    return ", ".join(STREAMS[kind] for kind in ("examples", "images") if recipe(entry.name, kind) is entry)


def tuned(_: str) -> str:
    rows = dict.fromkeys(
        (link(f"`{name}`", source(entry.module)), where(when, entry), assignments(dict(values)))
        for name in every_model()
        for entry in built_in_models[name].values()
        for when, values in entry.presets.items()
        if values
    )
    return table(["model", "under this preset or level", "values"], rows)


def every_model() -> list[str]:
    return list(dict.fromkeys(name for kind in STREAMS for name in model_names(kind) if "+" not in name))


def recipe(name: str, kind: str) -> Entry | None:
    """The model's recipe for a kind of stream. On a backbone, only one that uses its weights counts."""
    return built_in_models[name].get(kind) if kind == "backbone" else recipes(kind).get(name)


def models(_: str) -> str:
    rows = []
    for name in every_model():
        entries = [recipe(name, kind) for kind in STREAMS]
        first = next(entry for entry in entries if entry)
        about = f"[a recipe for each kind of stream](#{name})" if name == "gltmn-hybrid" else first.about
        marks = ["" if entry is None else "yes, `+cache`" if entry.cacheable else "yes" for entry in entries]
        rows.append([link(f"`{name}`", source(first.module)), about, *marks])
    return table(["name", "model", *STREAMS.values()], rows)


def options(_: str) -> str:
    streams: dict[tuple[str, str], list[str]] = {}
    for name in every_model():
        for kind, stream in STREAMS.items():
            if (entry := recipe(name, kind)) and entry.options:
                row = link(f"`{name}`", source(entry.module)), assignments(dict(entry.options))
                streams.setdefault(row, []).append(stream)
    rows = ([model, ", ".join(kinds), values] for (model, values), kinds in streams.items())
    return table(["model", "stream", "options, with their defaults"], rows)


def default_models(_: str) -> str:
    chosen = {
        "sources of text": CLASSES.models,
        "documents": DOCUMENTS.models,
        "text, with a `backbone`": MODELS_ON_A_BACKBONE,
        "a table": TABLE.models,
        "arrays or a dataset": EXAMPLES.models,
        "`digits`": DIGITS.models,
        "examples with a test set": TESTED.models,
    }
    return table(["stream", "models"], ([stream, code(names.split(","))] for stream, names in chosen.items()))


def parts(_: str) -> str:
    rows = (
        [f"`{parameter}`", link(f"`{name}`", source(part.__module__)), code(settings_of(part))]
        for parameter, (_, known) in NAMED.items()
        for name, part in known.items()
        if name != AUTO
    )
    return table(["parameter", "value", "settings"], rows)


@cache
def examples(notebook: Path) -> str:
    """The code of a notebook that it runs or shows, and does not export."""
    cells = [
        "".join(cell["source"]) for cell in json.loads(notebook.read_text())["cells"] if cell["cell_type"] == "code"
    ]
    shown = "\n".join(cell for cell in cells if not re.search(r"^#\| *export", cell, re.MULTILINE))
    return re.sub(r"^(from \S+ )?import (\([^)]*\)|.*)", "", shown, flags=re.MULTILINE)


def example(name: str, thing: Any) -> str:
    """A link to the notebook that defines `thing` if that has an example of it, or else to another that has."""
    own = source(thing.__module__)
    for notebook in (own, *notebooks()):
        imported = notebook == own or re.search(rf"(import .*|gltmn\.|\"    )\b{name}\b", notebook.read_text())
        if imported and re.search(rf"\b{name}\b", examples(notebook)):
            page = notebook.relative_to(ROOT / "nbs").with_suffix("").as_posix()
            return link(re.sub(r"\b\d+_", "", page).rstrip("_"), notebook)
    return "NO EXAMPLE"


def summary(thing: Any) -> str:
    """The first paragraph of a docstring."""
    return " ".join((thing.__doc__ or "NO DOCSTRING").split("\n\n")[0].split()).replace("|", r"\|")


def names(arguments: str) -> str:
    """The table for `module: name name; module: name`."""
    rows = []
    for group in arguments.split(";"):
        module, listed = group.strip().split(":")
        for name in listed.split():
            thing = getattr(import_module(module), name)
            rows.append(
                [f"`{module}`", link(f"`{name}`", source(thing.__module__)), summary(thing), example(name, thing)]
            )
    return table(["module", "name", "what it is", "example"], rows)


TABLES: dict[str, Callable[[str], str]] = {
    one.__name__: one for one in (parameters, levels, tuned, models, options, default_models, parts, names)
}


_SHARED = "# What every trial shares, as in run.ipynb\n"  # in the sweep's cell, after its own options


def with_parameters(text: str) -> str:
    notebook, lines = json.loads(text), []
    (cell,) = (cell for cell in notebook["cells"] if "parameters" in cell["metadata"].get("tags", ()))
    own = cell["source"][: cell["source"].index(_SHARED) + 1] if _SHARED in cell["source"] else []
    for topic, listed in TOPICS.items():
        lines += ["", f"# {topic}"]
        for name in (name for name in listed.split() if not (own and name == "seed")):  # a sweep has seeds
            value = AUTO if name == "models" else PARAMETERS[name].default
            written = json.dumps(value) if isinstance(value, str) else repr(value)
            lines.append(f"{name} = {written}  # {PARAMETERS[name].metadata['meaning']}")
    cell["source"] = own + "\n".join(lines[1:]).splitlines(keepends=True)
    return json.dumps(notebook, sort_keys=True, indent=1, ensure_ascii=False) + "\n"


def reference() -> Iterator[tuple[Path, str]]:
    """Each file of the reference, with the text that it should have."""
    for page in (ROOT / "docs" / f"{name}.md" for name in PAGES):
        yield page, BLOCK.sub(lambda block: f"{block[1]}\n{TABLES[block[2]](block[3])}\n\n{block[4]}", page.read_text())
    for path in (ROOT / "nbs/run.ipynb", ROOT / "nbs/sweep.ipynb"):
        yield path, with_parameters(path.read_text())


if __name__ == "__main__":
    for path, text in reference():
        path.write_text(text)
