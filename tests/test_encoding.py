"""The encoding of a table: one row at a time, stored, with late or missing targets, and as release 0.2.0 had it."""

import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch

from gltmn.config.parameters import Config
from gltmn.data.examples import example_stream
from gltmn.data.stream import make_stream
from gltmn.data.tables.encoding import Encoding
from gltmn.errors import InputError

RANDOM, ROWS = np.random.default_rng(2), 1100  # more than one block
TABLE = pd.DataFrame(
    {
        "price": np.where(RANDOM.random(ROWS) < 0.1, np.nan, RANDOM.normal(1500, 900, ROWS).round(2)),
        "town": [f"town {n}" if n else None for n in RANDOM.integers(0, 50, ROWS)],
        "move": ["up", "down", *RANDOM.choice(["up", "down"], ROWS - 2)],
    }
)
SPOILT = TABLE.assign(price=TABLE["price"].mask(TABLE.index.isin([5, 700]), 1e9))


def stream_of(table, **parameters):
    return make_stream(Config(corpus=table, target_field="move", **parameters))


def whole(stream):
    return [torch.cat([getattr(batch, name)[:, 0] for batch in stream]).numpy() for name in ("inputs", "targets")]


def stored(encoding):
    return Encoding.restore(json.loads(json.dumps(encoding.state(), allow_nan=False)))


@pytest.mark.parametrize("cut", [110, 1050])
def test_a_stored_encoding_carries_on_as_the_stream_does(cut):
    expected, encoding = whole(stream_of(SPOILT))[0], stored(stream_of(SPOILT[:cut]).encoding)
    rest = SPOILT[cut:][["town", "move", "price"]].rename(columns=str.upper).assign(extra=1)
    copy = stored(encoding)
    assert np.array_equal(copy.encode(rest, copy.targets(rest)), expected[cut:])
    for row, inputs in zip(rest.to_dict("records"), expected[cut:], strict=True):
        assert np.array_equal(encoding.encode([row], learn=False)[0], inputs)
        assert np.array_equal(encoding.encode([row], encoding.targets([row]))[0], inputs)
    assert encoding == copy == stream_of(SPOILT).encoding


def test_predicting_changes_nothing_and_a_frame_needs_its_columns():
    encoding = stream_of(TABLE).encoding
    before, rows = encoding.state(), pd.DataFrame({"price": [1, 2e6, 3], "town": ["new", "newer", "town 3"]})
    together, features = encoding.encode(rows, learn=False), slice(encoding.layout.previous.start)
    assert np.array_equal(together[2, features], encoding.encode(rows[2:], learn=False)[0, features])
    assert encoding.state() == before
    with pytest.raises(InputError, match="no column 'town'"):
        encoding.encode(rows[["price"]])


def test_the_layout_and_the_raw_rows():
    table = TABLE.assign(day=pd.date_range("2020-01-01", periods=ROWS), season="wet")[::-1]
    stream = pickle.loads(pickle.dumps(stream_of(table, time_field="day", label_field="season")))
    assert stream.layout.column_of == ["price", "town"] * 2 + ["town"] * 32 + [None] * 2
    assert whole(stream)[0][:, stream.layout.missing].tolist() == TABLE[["price", "town"]].isna().to_numpy().tolist()
    price, town, move = TABLE.iloc[1030]
    assert stream.row(1030) == (69, "2022-10-27", move, "wet", {"price": str(price), "town": town})


@pytest.mark.parametrize("delay", [0, 3, 45])
def test_no_input_has_a_label_before_it_is_due(delay):
    stream = stream_of(TABLE, label_delay=delay)
    inputs, targets = whole(stream)
    labels = inputs[:, stream.layout.previous]
    assert not labels[: delay + 1].any() and np.array_equal(labels[delay + 1 :], np.eye(2)[targets[: -delay - 1]])
    known = np.concatenate([stream.known_classes(index) for index in range(len(stream))])
    assert known[delay : delay + 3].tolist() == [0, 1, 2]
    assert (stream.digest() == stream_of(TABLE).digest()) == (delay == 0)


def test_a_row_with_no_target_is_kept_and_passes_on_an_older_label():
    table = TABLE[:6].assign(move=[None, "up", "NA", "", "down", None])
    stream = stream_of(table)
    inputs, targets = whole(stream)
    assert targets.tolist() == [-1, 0, -1, -1, 1, -1] and stream.row(2).target is None
    assert inputs[:, -2:].tolist() == [[0, 0], [0, 0], [1, 0], [0.5, 0], [0.5, 0], [0, 1]]
    encoding = Encoding.of(table, "move")
    assert np.array_equal(encoding.encode(table, encoding.targets(table)), inputs)
    assert [former.row(1).number for former in stream.former()] == [4]


def test_the_built_in_table_has_recurring_concepts_that_are_not_features():
    stream, other = (
        make_stream(Config(corpus="sales", max_tokens=4000, **how)) for how in ({}, {"ignore_fields": "concept"})
    )
    assert stream.classes == ["regular", "clearance", "summer", "holidays"] and not other.classes
    assert stream.layout == other.layout and stream.layout.columns == (
        "age",
        "discount",
        "price",
        "product",
        "region",
        "visits",
    )
    assert stream.row(0).time == "2021-01-01" and stream.fragments[-1] > 4
    assert not any("Warning" in note for note in stream.notes)


def test_the_previous_label_is_an_input_only_where_it_is_wanted():
    assert stream_of(TABLE).previous_label and stream_of(TABLE, previous_label=False).features == (36,)
    arrays = np.ones((30, 4)), np.arange(30) % 3
    without, asked = (example_stream(arrays, previous_label=wanted) for wanted in (False, True))
    assert (without.features, without.previous_label, asked.features, asked.previous_label) == ((4,), False, (7,), True)
    assert [stream.digest() for stream in without.former()] == [asked.digest()]
    assert not example_stream((np.ones((30, 2, 2)), arrays[1]), previous_label=True).previous_label


def test_a_new_class_only_widens_the_earlier_rows():
    short = stream_of(TABLE[:200])
    longer = stream_of(TABLE.assign(move=TABLE["move"].mask(TABLE.index == 300, "flat")))
    assert np.array_equal(whole(longer)[0][:200], np.pad(whole(short)[0], [(0, 0), (0, 1)]))
    assert longer.with_classes(2).digest(200) == short.digest() and longer.with_classes(2)[3].inputs.equal(
        short[3].inputs
    )


def test_a_run_of_the_last_release_keeps_its_encoding():
    table = SPOILT.assign(move=SPOILT["move"].mask(SPOILT.index == 9))
    stream = stream_of(table)
    (former,) = stream.former()
    prices = table.dropna(subset="move")["price"]
    past = prices.shift().expanding(2)
    assert np.allclose(whole(former)[0][:, 0], ((prices - past.mean()) / past.std()).clip(-5, 5).fillna(0), atol=1e-6)
    mark = {name: value for name, value in former.mark().items() if name != "robust_scale"}
    assert former.change_since(mark) is None and stream.change_since(mark) and former.change_since(stream.mark())
    assert stream_of(TABLE).former() == []


def test_memory_grows_by_a_few_bytes_a_row(tmp_path):
    def peak(copies):
        pd.concat([TABLE] * copies).to_csv(tmp_path / "a.csv", index=False)
        tracemalloc.start()
        stream = stream_of(str(tmp_path / "a.csv"))
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return held, stream.tokens

    (_, _), (small, few), (large, many) = peak(1), peak(2), peak(6)
    assert (large - small) / (many - few) < 30
