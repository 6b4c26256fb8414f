"""The benchmarks' files. Each is made in the data folder when it is first asked for."""

import json
import tomllib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from random import Random
from typing import Any, TypeVar

import pandas as pd

from gltmn.errors import InputError
from gltmn.runs.folder import replacing

from .sources import DOMAINS, LANGUAGES, SUBJECTS, Sources

TURNS = tomllib.loads(Path(__file__).with_name("turns.toml").read_text("utf-8"))
SUPPLIED_TABLES = ("elec", "weather", "outdoor", "chessboard")
Item = TypeVar("Item")


def in_turns(turns: str, items_of: Callable[[str], Iterable[Item]]) -> list[tuple[str, Item]]:
    """The stream that `turns` describes, such as "en:19 de:44 en:7". Each item comes after its source's name."""
    unread, stream = dict[str, Iterator[Item]](), []
    for source, count in (turn.split(":") for turn in turns.split()):
        if source not in unread:
            unread[source] = iter(items_of(source))
        stream += [(source, item) for item in islice(unread[source], int(count))]
    return stream


def _concept(table: str, letter: str) -> Any:
    """River's endless generator of one concept."""
    from river.datasets import synth

    number = "abcde".index(letter)
    if table == "agrawal":
        function = (0, 1, 2, 4, 6)[number]
        return synth.Agrawal(function, seed=function)
    if table == "trees":
        return synth.RandomTree(number, number, n_classes=4, n_num_features=8, n_cat_features=0, max_tree_depth=4)
    return synth.Sine(number, seed=number, has_noise=True) if table == "sine" else synth.Agrawal(2, seed=7)


def _made(file: Path, text: Callable[[], str]) -> Path:
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(file) as unfinished:
            unfinished.write_bytes(text().encode())
    return file


def _text(lines_of: Callable[[str], list[str]], name: str) -> str:
    return "".join(f"{line}\n" for line in lines_of(name))


def _table_text(name: str) -> str:
    from river.datasets import ImageSegments

    if name == "segments":
        return str(pd.DataFrame(x | {"target": y} for x, y in ImageSegments()).to_csv(index=False))
    stream = in_turns(TURNS["tables"][name], partial(_concept, name))
    rows = pd.DataFrame({"concept": concept} | x | {"target": y} for concept, (x, y) in stream)
    rows.columns = [f"x{column}" if isinstance(column, int) else column for column in rows]
    return str(rows.map(lambda cell: cell if isinstance(cell, str) else f"{cell:.5g}").to_csv(index=False))


@dataclass(frozen=True)
class Data:
    folder: Path
    sources: Sources
    fashion: Path

    def _classes(self, name: str, classes: Iterable[str], lines_of: Callable[[str], list[str]]) -> Path:
        for one in classes:
            _made(self.folder / name / f"{one}.txt", partial(_text, lines_of, one))
        return self.folder / name

    def news(self) -> Path:
        return self._classes("news", LANGUAGES, self.sources.language)

    def domains(self) -> Path:
        return self._classes("domains", DOMAINS, self.sources.domain)

    def _lines_of(self, source: str) -> list[str]:
        if source in LANGUAGES:
            return self.sources.language(source)
        if source in DOMAINS:
            return self.sources.domain(source)
        return self.sources.subject(source) if source in SUBJECTS else self.sources.log(source)

    def _documents(self, name: str) -> list[str]:
        if name == "shuffled":
            lines = self._documents("topics")
            return Random(0).sample(lines, len(lines))
        own = {"titles": self.sources.headlines, "queries": self.sources.queries}
        stream = in_turns(TURNS["documents"][name], own.get(name, self._lines_of))
        return [json.dumps({"source": source, "text": text}, ensure_ascii=False) for source, text in stream]

    def stream(self, name: str) -> Path:
        """Documents, as JSON Lines with a `source` and a `text`."""
        return _made(self.folder / "streams" / f"{name}.jsonl", partial(_text, self._documents, name))

    def table(self, name: str) -> pd.DataFrame:
        """Rows whose class is `target`. A column `concept` is for scoring only."""
        file = self.folder / "tables" / f"{name}.csv"
        if name in SUPPLIED_TABLES and not file.exists():
            raise InputError(f"There is no {file}. docs/figures.md says where that table is published.")
        return pd.read_csv(_made(file, partial(_table_text, name)))

    def images(self) -> Path:
        if not self.fashion.is_dir():
            raise InputError(f"There is no {self.fashion}. Install Debian's dataset-fashion-mnist, or give --fashion.")
        return self.fashion
