"""A table as people really save it gives the examples of a clean one, or a message."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import Dataset, IterableDataset

from gltmn.config.parameters import Config
from gltmn.data.examples import example_stream
from gltmn.data.stream import make_stream
from gltmn.errors import InputError

RANDOM = np.random.default_rng(1)
CLEAN = pd.DataFrame(
    {
        "amount": RANDOM.uniform(0, 2, 300).round(2),
        "age": RANDOM.integers(18, 80, 300),
        "region": RANDOM.choice(["north", "east", "west"], 300),
        "sold": RANDOM.choice(["yes", "no"], 300),
    }
)
CSV, ODD = CLEAN.to_csv(index=False), CLEAN.index % 2 == 1
ZIP = CLEAN.assign(region=CLEAN["region"].map({"north": 10001, "east": 10002, "west": 94105}))


def read(table, name="a.csv", **parameters):
    content = table.to_csv(index=False) if isinstance(table, pd.DataFrame) else table
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return make_stream(Config(corpus=name, **{"target_field": "sold"} | parameters))


def whole(stream):
    return [torch.cat([getattr(batch, name)[:, 0] for batch in stream]) for name in ("inputs", "targets")]


def same(stream, other):
    return all(map(torch.equal, whole(stream), whole(other)))


def amounts(form):
    return CLEAN.assign(amount=CLEAN["amount"].map(form.format))


def spelt(*words):
    return CLEAN.assign(sold=np.take(words, 2 * ODD + (CLEAN["sold"] == "no")))


FORMS = {
    **{form: amounts(form) for form in ("₹{:.2f}", "R$ {}", "{} kg", "{}kg", "USD {}", "Rs. {}", "{} zł", "{} m²")},
    "one and true": spelt("1", "0", "TRUE", "FALSE"),
    "case of a class": spelt("won", "lost", "Won", "LOST"),
    "totals": CSV + "300.5,14000,Total,\n",
    "totals as a class": CSV + "300.5,14000,,Grand Total\n,,,\n",
    "totals and a count": CSV + "Total,14000,,300\n",
    "padded with NUL": CSV.replace("west", "west\0", 5).replace("yes", "yes\0", 5),
    "index": CLEAN.to_csv(),
    "shuffled index": CLEAN.set_axis(RANDOM.permutation(300)).to_csv(),
    "dates as an index": CLEAN.set_axis(pd.date_range("2024", periods=300)).to_csv(),
    "trailing commas": CSV.replace("\n", ",\n"),
    "line break in the header": CLEAN.rename(columns={"amount": "amount\n(net)"}),
    "line break after the target": CLEAN[["sold", "age", "amount", "region"]].rename(
        columns={"region": "region\nof sale"}
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_examples_of_the_clean_table(form):
    assert same(read(FORMS[form]), read(CLEAN))


@pytest.mark.parametrize("rows", [[0], [1], [5], [200], range(3, 300, 4)], ids=str)
def test_an_outlier_does_not_flatten_its_column(rows):
    spoilt = CLEAN.index.isin(rows)
    inputs, expected = (
        whole(read(CLEAN.assign(amount=CLEAN["amount"].mask(spoilt, mark))))[0][:, 1] for mark in (-9999, np.nan)
    )
    assert inputs[~spoilt][10:].allclose(expected[~spoilt][10:]) and (inputs[10:][spoilt[10:]] == -5).all()


def test_marks_of_a_missing_target_are_not_classes():
    def marked(marks):
        return read(CLEAN.assign(sold=CLEAN["sold"].mask(ODD, np.resize(marks, 300))))

    stream = marked(["NA", "null", "-", "#N/A", "NaN"])
    assert sorted(stream.vocabulary.tokens) == ["no", "yes"] and same(stream, marked([""]))
    assert any("mean no target" in note and "'NA' (30)" in note for note in stream.notes)
    assert same(read(spelt(*"+-+-")), read(CLEAN))
    assert same(read(spelt("EU", "NA", "EU", "NA"), category_fields="sold"), read(CLEAN))


def test_a_column_with_no_name_is_a_feature():
    assert same(read(CSV.removeprefix("amount")), read(CLEAN.rename(columns={"amount": "unnamed 1"})))
    assert read(CSV.removeprefix("amount")).layout.columns == ("age", "region", "unnamed 1")


def test_a_class_or_a_category_called_total_is_kept():
    assert same(read(spelt("total", "partial", "total", "partial")), read(CLEAN))
    assert same(read(CLEAN.replace(CLEAN["region"].iloc[-1], "Total")), read(CLEAN))


def test_the_user_says_whether_digits_are_codes():
    assert read(ZIP, category_fields="Region").digest() == read(CLEAN).digest()
    assert read(ZIP, number_fields="region").layout.categorical == ()
    assert read(CLEAN.assign(year=2019 + CLEAN.index % 5)).notes[-1].endswith("in category_fields: year.")


@pytest.mark.parametrize(
    ("table", "parameters", "message"),
    [
        (ZIP, {}, "'region' holds digits.*category_fields.*number_fields"),
        (CLEAN.assign(age=CLEAN["age"].map("{:03}".format)), {}, "'age' holds digits"),
        (amounts("{} kg").where(pd.Series(ODD), amounts("{} g"), axis=0), {}, "'amount' mixes units"),
        (amounts("${}").where(pd.Series(ODD), amounts("€{}"), axis=0), {}, "'amount' mixes currencies"),
        (spelt("EU", "NA", "EU", "NA"), {}, "'NA' may be a class.*category_fields"),
        (CLEAN.set_axis(RANDOM.permutation(9000)[:300]).to_csv(), {}, "no name.*'unnamed 1' in ignore_fields"),
        (CLEAN, {"ignore_fields": "amout"}, "Did you mean 'amount'"),
        (CLEAN, {"ignore_fields": "sold"}, "names the target"),
        (CLEAN, {"category_fields": "age", "number_fields": "age"}, "is in both"),
        (
            CLEAN.sample(10_001, replace=True, random_state=0).assign(id=range(10_001)),
            {"label_field": "id"},
            "over 10,000",
        ),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_table_in_doubt_gets_a_message(table, parameters, message):
    with pytest.raises(InputError, match=message):
        read(table, **parameters)


@pytest.mark.parametrize("ids", [range(1000, 1300), RANDOM.permutation(300), [f"T-{n:x}" for n in range(300)]], ids=len)
def test_an_id_gets_a_warning_and_can_be_ignored(ids):
    assert "'ticket' differs in every row" in read(CLEAN.assign(ticket=ids)).notes[-1]
    stream = read(CLEAN.assign(ticket=ids), ignore_fields="Ticket")
    assert stream.digest() == read(CLEAN).digest() and not any("Warning" in note for note in stream.notes)


def test_a_target_of_many_whole_numbers_gets_a_warning_unless_they_number_classes():
    def warned(sold, **parameters):
        return any("looks like a quantity" in note for note in read(CLEAN.assign(sold=sold), **parameters).notes)

    ages = RANDOM.integers(18, 80, 300)
    assert warned(ages) and warned(RANDOM.poisson(6, 300))
    assert not warned(np.arange(300) % 40) and not warned(ages, category_fields="sold")


def test_parquet_with_partitions_or_named_for_its_compression():
    dated = CLEAN.assign(day=pd.date_range("2024", periods=300), region=CLEAN["region"].replace("east", "far east/2"))
    dated.to_parquet("parts", partition_cols=["region"])
    for corpus in ("parts", "parts/*/*.parquet"):
        assert same(make_stream(Config(corpus=corpus, target_field="sold", time_field="day")), read(CLEAN))
    assert same(read(CLEAN.to_parquet(compression="gzip"), "df.parquet.gzip"), read(CLEAN))
    dated.to_parquet("by-class", partition_cols=["sold"])
    with pytest.raises(InputError, match="in folders by 'sold'.*time_field"):
        make_stream(Config(corpus="by-class", target_field="sold"))


ARFF = """% made by a generator
@relation 'generators.Sales -f 1'

@attribute amount numeric
@ATTRIBUTE 'age' real
@attribute region {10001,10002,94105}
@attribute sold {yes, no}

@data

""" + ZIP.to_csv(index=False, header=False, lineterminator=",\n\n")


def test_arff_as_moa_writes_it():
    assert read(gzip.compress(ARFF.encode()), "a.arff.gz").digest() == read(CLEAN).digest()
    assert read(ARFF + "1.5,4", "a.arff").digest() == read(CLEAN).digest()  # with a half-written line
    assert read(ARFF + "{0 1.5, 3 no}\n?,20,?,yes\n", "a.arff").row(-2).cells == {
        "amount": "1.5",
        "age": "0",
        "region": "10001",
    }
    with pytest.raises(InputError, match="cannot be read as ARFF.*maybe.*line 611"):
        read(ARFF + "1,20,10001,maybe\n", "a.arff")


def test_half_a_surrogate_pair_may_be_anywhere_in_a_table():
    text = CLEAN.to_json(orient="records", lines=True)
    for word in ("west", "yes", "region"):
        text = text.replace(word, word + r"\ud83d")
    stream = read(text, "a.jsonl")
    assert same(stream, read(CLEAN)) and "region? (categories)" in "".join(stream.notes).encode().decode()


def test_arrays_keep_the_versions_of_a_name_apart():
    assert example_stream((np.arange(3), ["v1.0", "v1", "2.0"])).vocabulary.tokens == ["v1.0", "v1", "2"]
    assert read(spelt("v1.0", "v1", "v1.0", "v1")).tokens == 300


def test_a_dataset_may_reuse_one_tensor_and_must_have_a_length():
    class Reusing(IterableDataset):
        def __iter__(self):
            x, y = torch.zeros(1), torch.tensor(0)
            return ((x.fill_(n), y.fill_(n % 2)) for n in range(4))

    class Unsized(Dataset):
        def __getitem__(self, index):
            return torch.zeros(1), index % 2

    inputs, targets = whole(example_stream(Reusing()))
    assert inputs[:, 0].tolist() == [0, 1, 2, 3] and targets.tolist() == [0, 1, 0, 1]
    with pytest.raises(InputError, match="has no length"):
        example_stream(Unsized())
