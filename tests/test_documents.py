"""Documents as people really save them give the same stream, in order, and bad ones get a clear message."""

import csv
import gzip
import json
import pickle
import subprocess
import sys
import tracemalloc
import unicodedata
from pathlib import Path

import pandas as pd
import pytest
import torch

from gltmn.config.parameters import Config
from gltmn.data.documents import DocumentStream
from gltmn.data.records import DocumentSettings
from gltmn.data.stream import make_stream
from gltmn.errors import InputError

TABLE = pd.DataFrame(
    {
        "date": ["2023-12-31", "2024-01-02", "2024-02-01", "2024-02-13", "2024-03-04", "2024-03-05"],
        "source": ["b", "b", "a", "a", "NA", "b"],
        "text": [
            '"Déjà vu", she said; twice',
            "NA",
            "two\n\nlines\tand a tab",
            "2024-01-01",
            "long " * 40_000 + ".",
            "7",
        ],
    }
)
BYTES = "".join(text + "\n" for text in TABLE["text"]).encode()
DATES = pd.to_datetime(TABLE["date"])
CSV, JSONL = TABLE.to_csv(index=False), TABLE.to_json(orient="records", lines=True, force_ascii=False)


def read(corpus, steps=200, **settings):
    return DocumentStream(corpus, DocumentSettings(**settings), steps)


def dated(corpus, **settings):
    return read(corpus, time_field="date", label_field="source", **settings)


def saved(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


FILES = {
    "plain.csv": CSV,
    "excel.CSV": "\ufeffA title\r\n\r\n"
    + TABLE.rename(columns=str.upper).to_csv(sep=";").replace("\n", "\r\n")
    + ";;;",
    "quoted.csv": "sep=,\n" + TABLE.to_csv(index=False, quoting=csv.QUOTE_ALL) + "\n\n",
    "newest-first.csv": TABLE[::-1].to_csv(),
    "day-first.csv": TABLE.assign(date=DATES.dt.strftime("%d.%m.%Y")).to_csv(),
    "month-first.csv": TABLE.assign(date=DATES.dt.strftime("%m/%d/%Y")).to_csv(),
    "zones.csv": TABLE.assign(date=DATES.dt.tz_localize("UTC").dt.tz_convert("America/New_York")).to_csv(),
    "unix.csv": TABLE.assign(date=(DATES - pd.Timestamp(0)).dt.total_seconds()).to_csv(),
    "tabs.tsv": TABLE.to_csv(sep="\t"),
    "zipped.csv.gz": gzip.compress(CSV.encode()),
    "lines.jsonl": "\n" + JSONL.replace("}\n", "}\r\n\r\n"),
    "lines.json": "\ufeff" + JSONL.replace('"text"', '"Text"', 2),
    "decomposed.ndjson": unicodedata.normalize("NFD", JSONL),
    "array.json.gz": gzip.compress(TABLE.to_json(orient="records", indent=1).encode("utf-8-sig")),
    "typed.parquet": TABLE.assign(date=DATES).set_index("date").to_parquet(),
    "zipped.parquet.gz": gzip.compress(TABLE.to_parquet()),
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_of_a_table_gives_the_same_stream(name):
    stream = dated(saved(name, FILES[name]))
    assert stream.text(0, stream.tokens) == BYTES and stream.digest() == dated(TABLE).digest()
    assert [document.time for document in stream.documents()] == list(TABLE["date"])
    assert stream.classes == ["b", "a", "NA"]


def test_lists_and_indexed_frames_give_the_same_stream():
    assert dated(TABLE.to_dict("records")).digest() == dated(TABLE.set_index("date")).digest() == dated(TABLE).digest()
    assert read(list(TABLE["text"])).digest() == read(TABLE).digest()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("syslog.1", '"Yes," I said\r\n\r\none, "two" \r\n'),
        ("unquoted.tsv", 'id\ttext\n1\t"Yes," I said\n2\t\n3\tone, "two"'),
        ("one-column.csv", 'text\n"""Yes,"" I said"\n""\none, "two"\n'),
        ("strings.json", json.dumps(['"Yes," I said', None, 'one, "two"\n\n'])),
    ],
)
def test_empty_documents_are_counted_and_keep_their_numbers(name, content):
    stream = read(saved(name, content))
    assert stream.text(0, 99) == b'"Yes," I said\none, "two"\n'
    assert [(d.number, d.size, d.time, d.label) for d in stream.documents()] == [
        (0, 14, None, None),
        (2, 11, None, None),
    ]
    assert "null or empty: 1." in stream.notes[-1] and not stream.classes


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["a.csv", "a.json"])
def test_the_encoding_is_passed_to_the_reader(name, encoding):
    saved(name, (CSV if name == "a.csv" else TABLE.to_json(orient="records", force_ascii=False)).encode(encoding))
    assert dated(name, encoding=encoding).digest() == dated(TABLE).digest()
    with pytest.raises(InputError, match="is not UTF-8 text.*set encoding"):
        dated(name)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "date;body\n2024;a", "no column 'text'. Its columns are: 'date', 'body'"),
        ("a.jsonl", '{"text": "a"}\n{"text": "b", "day": 1}', "no column 'date'. Its columns are: 'text', 'day'"),
        ("a.csv", "date,Text,TEXT\n2024,a,b", "2 columns named 'text'"),
        ("a.csv", "date,text\n2024,a\n2024,one, two", "row 3, has 3 fields"),
        ("a.csv", 'date,text\n2024,"a\n2024,b', "row 2, has a quotation mark"),
        ("a.csv", "date,text\n01/02/2024,a\n03/04/2024,b", "'01/02/2024' .document 0. is ambiguous"),
        ("a.csv", "date,text\n13/02/2024,a\n02/13/2024,b", "is month first, but .* is day first"),
        ("a.csv", "date,text\n2024,a\n,b", "Document 1 has no time"),
        ("a.csv", "date,text\n", "has no documents"),
        ("a.csv", "", "is empty"),
        ("a.jsonl", '\n{"date": 2024, "text": "a"}\n{"date', "line 3, is not JSON"),
        ("a.json", '[{"date": 2024, "text": "a"}, {"date', "not a valid JSON array"),
        ("a.jsonl", '{"date": 2024, "text": {"en": "a"}}', "Document 0 cannot be read: it holds a dict"),
        ("a.csv.gz", gzip.compress(CSV.encode())[:-20], "cannot be read"),
        ("a.parquet", "not Parquet", "cannot be read as Parquet"),
        ("a.log", "a line", "plain text, which has no column 'date'"),
        ("a.xlsx", "PK", "Save it as .jsonl"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_bad_input_is_refused_in_one_line(name, content, message):
    with pytest.raises(InputError, match=message) as error:
        read(saved(name, content), time_field="date")
    assert "\n" not in str(error.value)


def test_time_format_settles_an_ambiguous_date_and_the_sort_is_stable():
    table = pd.DataFrame({"date": ["01/02/2024", "02/01/2024", "01/02/2024"], "text": list("abc")})
    assert read(table, time_field="date", time_format="%d/%m/%Y").text(0, 6) == b"b\na\nc\n"
    assert read(table, time_field="date", time_format="%m/%d/%Y").text(0, 6) == b"a\nc\nb\n"


def test_times_in_different_zones_are_ordered_as_instants():
    stream = read(
        [{"t": "2024-01-01T23:00-05:00", "text": "b"}, {"t": "2024-01-02T01:00Z", "text": "a"}], time_field="t"
    )
    assert [document.time for document in stream.documents()] == ["2024-01-02T01:00:00Z", "2024-01-02T04:00:00Z"]


@pytest.mark.parametrize("steps", [1, 3, 7, 200])
def test_every_byte_is_a_target_once_and_a_batch_has_its_commonest_label(steps):
    table = TABLE.drop(4)
    stream = dated(table, steps=steps)
    inputs, targets = (torch.cat([getattr(batch, name) for batch in stream]) for name in ("inputs", "targets"))
    text = "".join(text + "\n" for text in table["text"]).encode()
    assert targets.shape == (len(text), 1) and bytes(targets[:, 0].tolist()) == text
    assert bytes(inputs[:, 0].tolist()) == b"\n" + text[:-1]

    labels = [document.label for document in stream.documents() for _ in range(document.size)]
    for index, batch in enumerate(stream):
        own = labels[index * steps : (index + 1) * steps]
        assert stream.classes[batch.label] == max(own, key=own.count)
        assert batch.fragment == (index and stream[index - 1].fragment + (stream[index - 1].label != batch.label))


def test_appending_keeps_the_identity_of_the_start_and_an_edit_does_not():
    short = dated(saved("a.csv", TABLE[:4].to_csv()))
    longer = dated(saved("a.csv", TABLE.to_csv()))
    assert longer.digest(short.tokens) == short.digest() != longer.digest() and longer.source == short.source
    for column, value in [
        ("text", "2024-01-02"),
        ("text", "2024-01-01\nmore"),
        ("date", "2024-02-14"),
        ("source", "c"),
    ]:
        edited = TABLE.copy()
        edited.loc[3, column] = value
        assert dated(edited).digest(short.tokens) != short.digest()
    assert dated(TABLE[:3]).digest(short.tokens) != short.digest()


@pytest.mark.parametrize(
    ("name", "start", "row"),
    [("a.log", "", "word\n"), ("a.csv", "text\n", "word\n"), ("a.jsonl", "", '"word"\n'), ("a.json", "[", '"word",')],
)
def test_max_tokens_reads_only_the_start(name, start, row):
    stream = read(saved(name, (start + row * 50_000).encode() + b"\xff"), max_tokens=12)
    assert stream.text(0, 99) == b"word\nword\nwo" and [document.size for document in stream.documents()] == [5, 5, 2]
    assert stream.digest() == read(["word"] * 9).digest(12)


def test_memory_does_not_grow_with_the_file():
    saved("a.log", ("x" * 499 + "\n") * 40_000)
    tracemalloc.start()
    stream = read("a.log")
    assert stream.digest() and stream[-1].targets.shape == (200, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < stream.tokens / 3


def test_a_pickled_stream_works_in_another_process_without_its_file():
    stream = dated(saved("a.csv", CSV))
    Path("a.csv").unlink()
    program = "import pickle, sys; s = pickle.load(sys.stdin.buffer); print(s.digest(), s[-1].label)"
    done = subprocess.run([sys.executable, "-c", program], input=pickle.dumps(stream), capture_output=True, check=True)
    assert done.stdout.decode().split() == [stream.digest(), str(stream[-1].label)]


def test_a_config_makes_a_stream_of_documents_from_a_file_a_frame_or_a_list():
    for corpus in (saved("a.csv", CSV), Path(saved("a.jsonl", JSONL)), TABLE, TABLE.to_dict("records")):
        stream = make_stream(Config(corpus=corpus, time_field="date", label_field="source", steps=50))
        assert stream.ordered and stream.digest() == dated(TABLE).digest() and stream[0].targets.shape == (500, 1)
    assert make_stream(Config(corpus=TABLE["text"], max_tokens="1k")).tokens == 1000
    with pytest.raises(InputError, match="absent.jsonl cannot be read: No such file"):
        make_stream(Config(corpus="absent.jsonl"))


def test_the_addresses_are_dated_and_about_a_million_bytes():
    stream = make_stream(Config(corpus="addresses", label_field="party"))
    times = [document.time for document in stream.documents()]
    assert times == sorted(times) and times[0] == "1790-01-08" and 0.9e6 < stream.tokens < 1.1e6
