"""Documents as people really save them give the same stream, in order, and bad ones get a clear message."""

import csv
import gzip
import json
import os
import pickle
import subprocess
import sys
import tempfile
import tracemalloc
import unicodedata
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pytest
import torch

from gltmn.config.corpus_kind import corpus_kind
from gltmn.config.parameters import Config
from gltmn.data.documents import DocumentStream
from gltmn.data.readers.records import DocumentSettings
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
        ("a.csv", "date,text\n2024,a\n,b", "time of document 1 is missing"),
        ("a.csv", "date,text\n", "has no documents"),
        ("a.csv", "", "has no documents"),
        ("a.jsonl", '\n{"date": 2024, "text": "a"}\n{"date\n{}', "line 3, is not JSON"),
        ("a.json", '[{"date": 2024, "text": "a"}, {"date', "line 1, is not JSON"),
        ("a.jsonl", '{"date": 2024, "text": {"en": "a"}}', "Cannot read document 0: it holds a dict"),
        ("a.csv.gz", gzip.compress(CSV.encode())[:-20], "cannot be read"),
        ("a.parquet", "not Parquet", "cannot be read as Parquet"),
        ("a.log", "a line", "plain text, which has no column 'date'"),
        ("a.xlsx", "PK", "Save it as .jsonl"),
        ("a.csv", "id,type,date\n1,text,date\n2,image,2024\n", "Its columns are: 'id', 'type', 'date'"),
        ("a.csv", "id;body\n1;words,date,text,more\n", "Its columns are: 'id', 'body'"),
        ("a.csv", "text,date\nb,2024-02-01T10-45-00\n", "not a clear date. Set time_format"),
        ("a.csv", "text,date\nb,2024-02-01T10-15\n", "not a clear date. Set time_format"),
        ("a.csv", "text,date\nb,2024-02-01 10.15\n", "not a clear date. Set time_format"),
        ("a.csv", "text,date\nb,2024-02-01+02:00\n", "not a clear date. Set time_format"),
        ("a.csv", "text,date\nb,2024-02-01 10:00 (CST)\n", "not a clear date. Set time_format"),
        ("a.csv", "text,date\nb,Jan  1 00:00:03\n", "has no year. Add the year"),
        ("a.json", '{"count": 1, "data": [{"text": "a", "date": 2024}]}', "wraps a list in the key 'data'"),
        ("a.json", json.dumps({"items": [{"text": "a"}]}, indent=1), "wraps a list in the key 'items'"),
        ("a.json", '[{"text": "a", "date": 2024}]\n[{}]', "line 2, is not JSON: there is more"),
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
    saved("a.log", ("x" * 4999 + "\n") * 4000)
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
        assert (
            stream.kind.has_documents
            and stream.digest() == dated(TABLE).digest()
            and stream[0].targets.shape == (500, 1)
        )
    assert make_stream(Config(corpus=TABLE["text"], max_tokens="1k")).tokens == 1000
    with pytest.raises(InputError, match="absent.jsonl cannot be read: No such file"):
        make_stream(Config(corpus="absent.jsonl"))


def test_the_addresses_are_dated_and_about_a_million_bytes():
    stream = make_stream(Config(corpus="addresses", label_field="party"))
    times = [document.time for document in stream.documents()]
    assert times == sorted(times) and times[0] == "1790-01-08" and 0.9e6 < stream.tokens < 1.1e6


def texts_of(stream):
    return stream.text(0, stream.tokens).decode().splitlines()


SPEECH = ['"We will win', "second row", 'and that is all."', "fourth"]


@pytest.mark.parametrize("header", ["id\ttext", "text"])
def test_an_open_quotation_mark_in_a_tsv_file_swallows_no_row(header):
    def tsv(texts):
        rows = (f"{n}\t{text}" if "\t" in header else text for n, text in enumerate(texts))
        return saved("a.tsv", "\n".join([header, *rows, ""]))

    for more in ('"Yes," said she.', 'She said "yes".', '"Never closed'):
        assert texts_of(read(tsv([*SPEECH, more]))) == [*SPEECH, more]
    with pytest.raises(InputError, match="line 2, .* two ways. Set tsv_quotes"):
        read(tsv(SPEECH))
    assert texts_of(read("a.tsv", tsv_quotes="text")) == SPEECH
    assert len(list(read("a.tsv", tsv_quotes="quoting").documents())) == 2


@pytest.mark.parametrize("text", ["two\nlines", "a\ttab", 'a "word"', '"whole"'])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_tsv_file_that_quotes_is_read_as_such(text, quoting):
    table = pd.DataFrame({"text": ["plain", text, "last"]})
    assert read(saved("a.tsv", table.to_csv(sep="\t", quoting=quoting))).digest() == read(table).digest()


@pytest.mark.parametrize(
    ("written", "instant"),
    [
        ("2024-02-01 10:00 UTC +02:00", "2024-02-01T08:00:00Z"),
        ("2024-02-01 10:00:00 +0100 CET", "2024-02-01T09:00:00Z"),
        ("Thu Feb 01 2024 10:00:00 GMT-0530 (Somewhere Time)", "2024-02-01T15:30:00Z"),
        ("Thu Feb  1 10:00:00 +0000 2024", "2024-02-01T10:00:00Z"),
        ("01/Feb/2024:10:00:00 -0700", "2024-02-01T17:00:00Z"),
        ("20240201T101500Z", "2024-02-01T10:15:00Z"),
        ("2024-02-01 10:15:00,250", "2024-02-01T10:15:00.250000"),
        ("2024/2/1 9:05:01.5", "2024-02-01T09:05:01.500000"),
        ("2/13/2024 12:05 AM", "2024-02-13T00:05:00"),
        ("Thursday, 1st of Sept. 2024 at 3 p.m.", "2024-09-01T15:00:00"),
        ("2024年2月1日", "2024-02-01"),
        ("March 2024", "2024-03-01"),
    ],
)
def test_a_written_time_is_the_right_instant(written, instant):
    assert next(read([{"text": "a", "t": written}], time_field="t").documents()).time == instant


def test_time_format_reads_dashed_times_and_needs_a_year():
    rows = [{"text": "b", "t": "2024-02-01T10-45-00"}, {"text": "a", "t": "2024-02-01T10-15-00"}]
    assert texts_of(read(rows, time_field="t", time_format="%Y-%m-%dT%H-%M-%S")) == ["a", "b"]
    with pytest.raises(InputError, match="has no year.*leave out time_field"):
        read([{"text": "a", "t": "Dec 31 23:59:58"}], time_field="t", time_format="%b %d %H:%M:%S")


@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
@pytest.mark.parametrize("before", [1, 5000])
def test_a_stray_byte_is_refused_by_line_or_replaced(before, end):
    saved("a.log", end.join([b"started"] * before + [b"caf\xe9 opened", b"stopped", b""]))
    with pytest.raises(InputError, match=f"at line {before + 1:,}. .*encoding_errors"):
        read("a.log")
    stream = make_stream(Config(corpus="a.log", encoding_errors="replace"))
    assert texts_of(stream)[-2:] == ["caf\ufffd opened", "stopped"]


def test_json_may_hold_half_an_emoji_and_nan():
    stream = read(saved("a.json", '[{"text": "a\\ud83d", "l": "fun \\ud83d", "x": NaN}]'), label_field="l")
    assert texts_of(stream) == ["a?"] and stream.classes == ["fun ?"]


@pytest.mark.parametrize("form", ["lines", "array", "indented"])
def test_json_is_read_whole_wherever_its_window_ends(form):
    items = [
        {"text": "é\n" * (n % 90) + str(n), "x": [1.5e-7, None, True]} if n % 3 else 10**9 + n for n in range(3000)
    ]
    written = [json.dumps(item, indent=1 if form == "indented" else None) for item in items]
    content = f"[{','.join(written)}]" if form == "array" else "\n".join(written)
    assert read(saved("a.json", content)).digest() == read(items).digest()


@pytest.mark.parametrize("name", ["a.jsonl.1", "a.jsonl.gzip", "a.jsonl.txt", "a.jsonl-20240201.gz", "export"])
def test_json_lines_are_known_under_any_name(name):
    content = gzip.compress(JSONL.encode()) if ".gz" in name else JSONL
    assert read(saved(name, content)).digest() == read(TABLE).digest()


@pytest.mark.skipif(not Path("/dev/fd").exists(), reason="pipes have no paths here")
@pytest.mark.parametrize(
    "content", ['{"text": "a"}\n{"text": "b"}\n', '[{"text": "a"}, "b"]', "id,text\n1,a\n2,b", "a\nb"]
)
def test_a_pipe_gives_its_documents(content):
    reader, writer = os.pipe()
    os.write(writer, content.encode())
    os.close(writer)
    stream = read(f"/dev/fd/{reader}")
    os.close(reader)
    assert texts_of(stream) == ["a", "b"] and stream.source == read(["a"]).source


def test_a_file_in_another_row_order_is_the_same_stream_with_new_numbers():
    first, second = (dated(saved("a.csv", table.to_csv())) for table in (TABLE, TABLE[::-1]))
    assert second.change_since(first.mark()) is None
    assert [document.number for document in second.documents()] == [5, 4, 3, 2, 1, 0]


def test_decimal_labels_and_period_times_are_read():
    table = pd.DataFrame({"text": ["b", "a"], "source": [Decimal("1.50"), None]})
    table["date"] = pd.PeriodIndex(["2024Q3", "1790Q1"], freq="Q")
    for corpus in (table, saved("a.parquet", table.to_parquet())):
        found = [(document.time, document.label) for document in dated(corpus).documents()]
        assert found == [("1790-01-01", "(no label)"), ("2024-07-01", "1.50")]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no full device")
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("table", [TABLE[:2], TABLE])
@pytest.mark.parametrize("time_field", ["", "date"])
def test_a_full_temporary_folder_is_reported_in_one_line(table, time_field, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: Path("/dev/full").open("w+b"))  # noqa: SIM115
    with pytest.raises(InputError, match="No space left on device. Set TMPDIR"):
        read(table, time_field=time_field)


def test_split_takes_the_first_half_or_the_second():
    dev, test = (read(["a", "", "b", "c", "d", "e"], split=split, max_tokens=5) for split in ("dev", "test"))
    assert texts_of(dev) == ["a", "b"] and test.text(0, 9) == b"c\nd\ne"
    assert [document.number for document in test.documents()] == [3, 4, 5]
    assert [document.label for document in dated(TABLE[::-1], split="test").documents()] == ["a", "NA", "b"]
    with pytest.raises(InputError, match="only one row"):
        read(["a"], split="dev")


def save_days(days):
    Path("days").mkdir(exist_ok=True)
    for day in days:
        row = json.dumps({"text": f"day {day}", "date": f"2024-01-{day:02}", "source": "a"}).encode() + b"\n"
        saved(f"days/{day}.jsonl{'.gz' if day % 2 else ''}", gzip.compress(row) if day % 2 else row)
    return "days"


def test_a_folder_a_pattern_and_a_list_of_paths_are_read_in_natural_order_and_may_grow():
    def streams():
        paths = sorted(Path("days").glob("*.jsonl*"))
        return [read(corpus) for corpus in ("days", "days/*.jsonl*", paths, [str(path) for path in paths])]

    save_days([1, 2, 10])
    saved("days/README.md", "about"), saved("days/metadata.json", "{}")
    before = streams()
    assert "Files: 3, from 1.jsonl.gz to 10.jsonl." in before[0].notes and "README.md" in before[0].notes[-1]
    save_days([11]), saved("days/12.jsonl", "")
    for old, new in zip(before, streams(), strict=True):
        assert texts_of(new) == ["day 1", "day 2", "day 10", "day 11"]
        assert [document.number for document in new.documents()] == [0, 1, 2, 3]
        assert new.source == old.source and new.change_since(old.mark()) is None


def test_faults_in_several_files_are_refused_by_name():
    save_days([1, 2])
    for corpus, message in [("days/*.csv", "No file of documents"), ([Path("days/3.jsonl")], "3.jsonl cannot be read")]:
        with pytest.raises(InputError, match=message):
            read(corpus)
    saved("days/3.jsonl", '{"text": "a", "date": "soon"}\n')
    with pytest.raises(InputError, match="document 0 of days.3.jsonl"):
        read("days", time_field="date")
    saved("days/0.jsonl", '{"text": "cu')
    with pytest.raises(InputError, match="0.jsonl, line 1, is not JSON"):
        read("days")
    saved("days/1.jsonl", "")
    with pytest.raises(InputError, match="the same documents twice"):
        read("days")


@pytest.mark.parametrize("name", ["app.log", "syslog"])
def test_a_rotated_log_is_read_oldest_first(name):
    Path("logs").mkdir()
    saved(f"logs/{name}.1", "one\n"), saved(f"logs/{name}", "two\n")
    before = read("logs")
    (
        saved(f"logs/{name}.2.gz", gzip.compress(b"one\n")),
        saved(f"logs/{name}.1", "two\n"),
        saved(f"logs/{name}", "three\n"),
    )
    assert corpus_kind("logs") == "documents" and texts_of(read("logs")) == ["one", "two", "three"]
    assert read("logs/*").change_since(before.mark()) is None


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.tsv", "time-last.csv", "a.log"])
def test_a_file_cut_at_any_byte_of_its_last_line_can_be_continued(name):
    table = pd.DataFrame({"date": ["2024-01-30", "2024-01-31"], "text": ["first", 'Déjà, "vu"'], "source": ["a", "bc"]})
    whole = {
        "a.jsonl": table.to_json(orient="records", lines=True, force_ascii=False),
        "a.csv": table.to_csv(index=False),
        "a.tsv": table.to_csv(sep="\t", index=False, quoting=csv.QUOTE_NONE),
        "time-last.csv": table[["source", "text", "date"]].to_csv(index=False),
        "a.log": "first\nDéjà vu\n",
    }[name].encode()
    reader = read if name == "a.log" else dated
    final = reader(saved(name, whole), steps=1)
    for cut in range(whole.rindex(b"\n", 0, -1) + 2, len(whole)):
        stream = reader(saved(name, whole[:cut]), steps=1)
        assert final.change_since(json.loads(json.dumps(stream.mark()))) is None
        if name != "a.jsonl":
            assert stream.settled == len("first\n")
        elif cut < len(whole) - 1:
            assert texts_of(stream) == ["first"] and "waits for the next run" in stream.notes[1]
    assert stream.digest() == final.digest()  # all that it lacks is its line end
