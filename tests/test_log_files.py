"""Rotated and compressed logs, and the folders that they are in."""

import bz2
import gzip
import lzma
from pathlib import Path

import pytest

from gltmn.config.parameters import Config
from gltmn.data.readers.text import zstd
from gltmn.data.readers.times import TimeColumn
from gltmn.data.stream import make_stream
from gltmn.errors import InputError
from gltmn.experiment import run

PACK = {".gz": gzip.compress, ".xz": lzma.compress, ".bz2": bz2.compress, ".zst": zstd.compress}


def save(name, text):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(PACK.get(path.suffix, bytes)(text.encode()))


def lines(corpus):
    stream = make_stream(Config(corpus=corpus))
    return stream.text(0, stream.tokens).decode().split()


@pytest.mark.parametrize(
    "names",
    [
        ["app.10.log.gz", "app.2.log.gz", "app.1.log", "app.log"],
        [
            "app.log.2024-01-31.0.gz",
            "app.log.2024-01-31.2.gz",
            "app.log.2024-01-31.10.gz",
            "app.log.2024-02-01.0",
            "app.log",
        ],
        ["app.log-202312.gz", "app.log-202401", "app.log"],
        ["app-2024-01-31.log", "app-2024-02-01.log", "app.log"],
        ["app.log.4.zst", "app.log.3.bz2", "app.log.2.xz", "app.log.1.gz", "app.log"],
    ],
    ids=lambda names: names[0],
)
def test_rotated_logs_are_read_oldest_first_with_the_live_file(names):
    for name in names:
        save(f"logs/{name}", name + "\n")
    assert lines("logs") == lines("logs/app*") == names


def test_numbered_logs_with_no_live_file_are_in_doubt():
    save("app.1.log", "one\n"), save("app.2.log.gz", "two\n")
    with pytest.raises(InputError, match="rotated logs.*put the live app.log"):
        lines("app*")


@pytest.mark.parametrize("extension", PACK)
def test_a_damaged_compressed_file_is_refused_by_name(extension):
    for content in (b"not compressed at all\n", PACK[extension](b"line\n" * 100)[:-12]):
        Path(f"a.log{extension}").write_bytes(content)
        with pytest.raises(InputError, match=f"a.log{extension} cannot be read"):
            lines(f"a.log{extension}")


def test_a_corpus_never_includes_the_results_of_a_run():
    save("a.jsonl", '{"text": "one"}\n{"text": "two"}\n')
    first, second = (run(Config(corpus=".", models="lstm", hidden=4, embedding=4), report=False) for _ in range(2))
    assert second.path == first.path and second.reused == ["lstm"]
    assert lines(".") == lines("**/*.jsonl") == ["one", "two"]


@pytest.mark.parametrize(
    ("time_format", "text"),
    [
        ("%F %T", "2024-02-01 10:00:00"),
        ("%s", "1706781600"),
        ("%D %R", "02/01/24 10:00"),
        ("%-d %h %Y %H%%", "1 Feb 2024 10%"),
    ],
)
def test_the_short_forms_of_a_time_format(time_format, text):
    column = TimeColumn(time_format)
    column.add(text, "row 0")
    assert column.microseconds().tolist() == [1706781600 * 10**6]
