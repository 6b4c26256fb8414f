"""Streams of examples: tables, arrays, datasets and digits."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from gltmn.config.parameters import Config
from gltmn.data.examples import example_stream
from gltmn.data.stream import make_stream
from gltmn.errors import InputError

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "price": np.where(RANDOM.random(300) < 0.1, np.nan, RANDOM.normal(1500, 900, 300).round(2)),
        "town": [f"town {n}" if n else None for n in RANDOM.integers(0, 50, 300)],
        "move": [*RANDOM.choice(["up", "down"], 250), *RANDOM.choice(["up", "down", "flat"], 50)],
    }
)


def stream_of(corpus, **parameters):
    return make_stream(Config(corpus=corpus, **{"target_field": "move"} | parameters))


def whole(stream):
    return [torch.cat([getattr(batch, name) for batch in stream]) for name in ("inputs", "targets")]


def saved(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def test_a_table_gives_scaled_numbers_flags_categories_and_the_previous_target():
    stream = stream_of(TABLE, steps=7)
    inputs, targets = whole(stream)
    assert (inputs.shape, inputs.dtype, targets.dtype) == ((300, 1, *stream.features), torch.float32, torch.int64)
    assert [stream.vocabulary.tokens[n] for n in targets[:, 0]] == list(TABLE["move"]) and len(stream[0].inputs) == 7
    numbers, flags, slots, previous = inputs[:, 0].split([2, 2, 32, 3], 1)
    prices = TABLE["price"]
    for row in prices.dropna().index[2:]:
        expected = (prices[row] - prices[:row].mean()) / prices[:row].std()
        assert numbers[row, 0].item() == pytest.approx(np.clip(expected, -5, 5), abs=1e-5)
    assert flags.bool().tolist() == TABLE[["price", "town"]].isna().to_numpy().tolist()
    codes = [tuple(row) for row in slots.tolist()]
    assert len(set(codes)) == len({*zip(codes, TABLE["town"].fillna(""), strict=True)}) == TABLE["town"].nunique() + 1
    assert not previous[0].any() and previous[1:].argmax(1).equal(targets[:-1, 0]) and (previous[1:].sum(1) == 1).all()


@pytest.mark.parametrize("row", [5, 150])
def test_no_input_depends_on_a_later_row_or_its_own_target(row):
    later = TABLE.copy()
    later.loc[row + 1 :, "price"] *= 1000
    later.loc[row + 1 :, "town"] = [f"new {n % 7}" for n in range(row + 1, 300)]
    later.loc[row:, "move"] = TABLE["move"][row:].to_numpy()[::-1]
    assert whole(stream_of(later))[0][: row + 1].equal(whole(stream_of(TABLE))[0][: row + 1])


FILES = {
    "a.csv": TABLE.to_csv(),
    "marks.csv": TABLE[["move", "town", "price"]].rename(columns=str.upper).to_csv(index=False, na_rep="?"),
    "commas.csv": TABLE.to_csv(index=False, sep=";", decimal=","),
    "money.tsv": TABLE.assign(price=TABLE["price"].map("${:,.2f}".format, "ignore")).to_csv(index=False, sep="\t"),
    "sparse.jsonl": "\n".join(json.dumps(row.dropna().to_dict()) for _, row in TABLE.iterrows()),
    "a.parquet": TABLE.set_axis(list(range(600, 0, -2))).to_parquet(index=True),
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_of_a_table_gives_the_same_examples(name):
    stream, expected = stream_of(saved(name, FILES[name])), stream_of(TABLE)
    assert stream.digest() == expected.digest() and whole(stream)[0].equal(whole(expected)[0])


def test_the_other_columns_settle_a_decimal_mark_and_categories_ignore_case():
    table = TABLE.assign(people=RANDOM.integers(1, 99, 300) * 101)
    people = table["people"].map("{:,}".format).str.replace(",", ".")
    towns = table["town"].where(table.index % 2 == 0, table["town"].str.upper())
    written = table.assign(people=people, town=towns).to_csv(sep=";", decimal=",", na_rep="#DIV/0!")
    assert stream_of(saved("a.csv", written)).digest() == stream_of(table).digest()
    assert stream_of(TABLE.replace({"up": "a", "flat": "A"})).notes[-1].endswith("count apart: a, A.")


def test_times_sort_a_table_and_labels_name_its_contexts_and_neither_is_a_feature():
    table = TABLE.assign(day=pd.date_range("2020-01-01", periods=300), season=["wet"] * 100 + ["dry"] * 200)[::-1]
    stream = stream_of(table, time_field="day", label_field="season", max_tokens=280)
    assert whole(stream)[0].equal(whole(stream_of(TABLE[:280]))[0])
    assert stream.classes == ["wet", "dry"] and list(stream.labels) == [0] * 5 + [1] * 9
    for split, rows in (("dev", TABLE[:150]), ("test", TABLE[150:])):
        assert stream_of(TABLE, split=split).digest() == stream_of(rows).digest()


def test_rows_with_no_target_and_stray_words_are_counted():
    table = TABLE.astype(object)
    table.loc[200, "price"], table.loc[[3, 4], "move"] = "unknown", None
    stream = stream_of(table)
    assert stream.tokens == 300 and stream.features == stream_of(TABLE).features
    assert {
        "Rows with no 'move', which are predicted and not learned: 2.",
        "Cells of 'price' that are not numbers, and count as missing: 1. "
        "If they are categories, name it in category_fields.",
    } <= {*stream.notes}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.assign(code=TABLE["move"].map({"up": 1, "down": -1, "flat": 0})), "'code' gives the target 'move' away"),
        (TABLE.assign(move=np.arange(300) % 40 / 7), "'move' is not a class: it has 40 values"),
        (TABLE.assign(move=[f"id{n}" for n in range(300)]), "'move' is not a class"),
        (TABLE.assign(move="up"), "only one class"),
        (TABLE.assign(move=None), "every 'move' is null or empty"),
        (TABLE[["move"]], "no column to predict 'move' from"),
        (TABLE[["price", "town"]], "no column 'move'. Its columns are: 'price', 'town'.*target_field"),
        (TABLE.assign(price=["1,234", "567"] * 150), "may mark decimals or thousands"),
        ("words", "target_field names a column of a table"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_table_that_cannot_be_learned_is_refused(table, message):
    with pytest.raises(InputError, match=message):
        stream_of(table)


def test_a_column_that_decides_the_target_gets_a_warning():
    change = TABLE["move"].map({"up": 1, "down": -1, "flat": 0}) + RANDOM.random(300) / 2
    for column in (change, TABLE["move"] + RANDOM.choice(["ish", "ly"], 300)):
        assert "'leak' gives the target 'move' away" in stream_of(TABLE.assign(leak=column)).notes[-1]
    assert not any("away" in note for note in stream_of(TABLE.assign(id=range(300))).notes)


def test_appended_rows_continue_a_table_even_with_a_new_class():
    text = TABLE[:200].to_csv(index=False)
    longer = stream_of(saved("a.csv", TABLE[:250].to_csv(index=False)))
    for cut in range(text.rindex("\n", 0, -1) + 1, len(text) + 1):
        stream = stream_of(saved("a.csv", text[:cut]))
        assert longer.change_since(stream.mark()) is None and stream.source == longer.source
        assert stream.settled == (10 if cut == len(text) else 9)
    assert stream_of(TABLE).change_since(longer.mark()) is None
    assert "columns have changed" in stream_of(TABLE.drop(columns="price")).change_since(longer.mark())
    assert "edited" in stream_of(TABLE[:250].replace("town 7", "town 8")).change_since(longer.mark())


IMAGES, CLASSES, CONTEXTS = (
    torch.linspace(0, 1, 300).view(50, 1, 2, 3),
    4 - torch.arange(50) % 3,
    torch.arange(50) // 30,
)


class Endless(IterableDataset):
    def __iter__(self):
        while True:
            yield from TensorDataset(IMAGES, CLASSES, CONTEXTS)


@pytest.mark.parametrize(
    "thing",
    [
        (IMAGES, CLASSES, CONTEXTS),
        (IMAGES.double().numpy(), CLASSES.float()[:, None], CONTEXTS.tolist()),
        TensorDataset(IMAGES, CLASSES, CONTEXTS),
        Endless(),
    ],
)
def test_arrays_and_datasets_give_their_examples_as_they_are(thing):
    stream = pickle.loads(pickle.dumps(example_stream(thing, most=50)))
    inputs, targets = whole(stream)
    assert inputs[:, 0].equal(IMAGES) and targets[:, 0].equal(CLASSES) and stream.features == (1, 2, 3)
    assert len(stream.vocabulary) == 5 and stream.classes == ["0", "1"] and list(stream.labels) == [0, 0, 1]
    assert stream.digest() == example_stream((IMAGES, CLASSES, CONTEXTS)).digest()
    assert stream.digest() != example_stream((IMAGES.flip(0), CLASSES, CONTEXTS)).digest()


@pytest.mark.parametrize(
    ("thing", "message"),
    [
        ((IMAGES, CLASSES[1:]), "one class for each of 50 examples"),
        ((IMAGES, torch.eye(50)), "one class for each"),
        ((IMAGES.log(), CLASSES), "NaN or infinity in example 0"),
        ((TABLE[["town"]], TABLE["move"]), "must be an array of numbers.*target_field"),
        ((IMAGES, IMAGES[:, 0, 0, 0]), "y is not a class"),
        (([], []), "no examples"),
        (TensorDataset(IMAGES), r"must be \(x, y\)"),
        (DataLoader(TensorDataset(IMAGES, CLASSES)), "not a DataLoader"),
    ],
)
def test_bad_arrays_are_refused(thing, message):
    with pytest.raises(InputError, match=message):
        example_stream(thing)


def test_each_context_of_digits_has_one_label_map_whenever_it_returns():
    config = Config(corpus="digits", lam=200, fragments=10)
    stream, truth = (
        make_stream(config),
        {bytes(x.astype("u1")): y for x, y in zip(*load_digits(return_X_y=True), strict=True)},
    )
    maps = {name: set() for name in stream.classes}
    for batch in stream:
        digits = [truth[bytes((16 * image).byte().numpy())] for image in batch.inputs.flatten(1)]
        maps[stream.classes[batch.label]] |= {*zip(digits, batch.targets[:, 0].tolist(), strict=True)}
    assert [len(pairs) for pairs in maps.values()] == [10] * 5 and len({*map(frozenset, maps.values())}) == 5
    assert (stream.tokens, stream.features, stream.fragments[-1]) == (2000, (1, 8, 8), 9)
    assert stream.digest() == make_stream(config).digest() != make_stream(Config(**config.changes(), seed=1)).digest()


def test_permuted_digits_follow_a_schedule_and_keep_their_labels():
    plain, permuted = (
        make_stream(Config(corpus=name, schedule="x:50,y:30,x:40")) for name in ("digits", "digits-permuted")
    )
    images, shuffled = (whole(stream)[0].flatten(1) for stream in (plain, permuted))
    assert permuted.classes == ["x", "y"] and list(permuted.labels) == [0, 0, 0, 1, 0, 0] and not images.equal(shuffled)
    x = [*range(50), *range(80, 120)]
    assert sorted(images[x].T.tolist()) == sorted(shuffled[x].T.tolist())  # one order of pixels for both visits
    assert sorted(images.T.tolist()) != sorted(shuffled.T.tolist())
    truth = {bytes(x.astype("u1")): y for x, y in zip(*load_digits(return_X_y=True), strict=True)}
    assert whole(permuted)[1][:, 0].tolist() == [truth[bytes((16 * image).byte().numpy())] for image in images]
