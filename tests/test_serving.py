"""A table's trained model takes raw rows, and its run tells the story of its contexts within `quote`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from gltmn.analysis.concepts import comings_and_goings, describe_concepts, example_at, examples_of
from gltmn.analysis.recovery import plot_accuracy
from gltmn.analysis.style import NothingToShow
from gltmn.analysis.visits import plot_visits
from gltmn.core.state import flatten
from gltmn.documents.quotes import set_quote
from gltmn.errors import InputError
from gltmn.experiment import Config, run
from gltmn.explorer.browse import Contexts, Scrub
from gltmn.extend import Learner, model
from gltmn.report.page import write_report
from gltmn.runs.folder import Run
from gltmn.trained import TrainedModel

SECRET, SMALL = "kowalczyk@example.org", {"hidden": 16, "lr": 0.03, "device": "cpu"}


def orders(count=900, seed=0):
    """The price decides in the first and last third, and the colour in between."""
    random = np.random.default_rng(seed)
    price, colour = random.uniform(1, 9, count).round(2), random.choice(["green", "white", SECRET], count)
    kept = np.where(np.arange(count) * 3 // count == 1, colour == SECRET, price < 5)
    day = pd.date_range("2024-01-01", periods=count).strftime("%Y-%m-%d")
    return pd.DataFrame({"day": day, "price": price, "colour": colour, "fate": np.where(kept, "retained", "refunded")})


def trained_on(table, models="gltmn-recall", **parameters):
    table.to_csv("orders.csv", index=False)
    config = Config(corpus="orders.csv", target_field="fate", time_field="day", models=models, **SMALL | parameters)
    return run(config, report=False)


def state(trained):
    return {name: tensor.clone() for name, tensor in flatten(trained.learner.state_dict()).items()}


def test_raw_rows_are_predicted_in_any_order_of_columns_and_nothing_changes():
    result = trained_on(orders(), "gltmn-recall,gltmn,der")
    Path("orders.csv").unlink()
    new = orders(300, seed=1)[:100].set_axis(range(500, 700, 2))
    for name in result.models:
        trained = TrainedModel(result[name].path)
        before, found = state(trained), trained.predict(new.drop(columns=["fate", "day"]))
        assert list(found) == ["predicted", "probability", "context"] and found.index.equals(new.index)
        assert (found["predicted"] == new["fate"]).mean() > 0.8 and found["probability"].between(0.5, 1).all(), name
        assert found["context"].notna().all() == (name == "gltmn-recall")
        assert trained.predict(new.iloc[:, ::-1].rename(columns=str.upper).assign(other=1)).equals(found)
        assert all(torch.equal(tensor, before[key]) for key, tensor in state(trained).items())
    assert (
        trained.predict({"price": 1, "colour": None})["predicted"][0] == "retained" and trained.predict(new[:0]).empty
    )
    with pytest.raises(InputError, match="no column 'price'"):
        trained.predict(new.drop(columns="price"))
    with pytest.raises(InputError, match="no column 'fate'"):
        trained.learn(new.drop(columns="fate"))


@pytest.mark.parametrize("count", [600, 613])
def test_a_loaded_model_is_the_one_that_read_the_last_row(count):
    table, learners = orders()[:count], []
    table.to_csv("orders.csv", index=False)
    config = Config(corpus="orders.csv", target_field="fate", time_field="day", models="majority")
    result = run(config, report=False, callback=lambda step: learners.append(step.learner.counts.clone()))
    assert torch.equal(TrainedModel(result["majority"].path).learner.counts, learners[-1])


def test_learning_rows_is_the_run_that_would_have_read_them():
    table = orders()
    whole = TrainedModel(trained_on(table[:640], out="whole", steps=32).first.path)
    part = TrainedModel(trained_on(table[:320], out="part", steps=32).first.path)
    assert part.learn(table[320:640]) > 0 and part.predict(table[640:]).equals(whole.predict(table[640:]))


@pytest.mark.parametrize("delay", [0, 30])
def test_a_new_class_and_category_are_learned_and_saved(delay):
    trained = TrainedModel(trained_on(orders()[:300], label_delay=delay).first.path)
    trained.save("saved")
    new = orders(1800, seed=1)[:600]
    new.loc[::3, ["colour", "fate"]] = "purple", "lost"
    new.loc[1::50, "fate"] = None
    assert "lost" not in trained.predict(new)["predicted"].tolist()
    trained.learn(new[:500])
    again = TrainedModel(trained.save("saved"))
    assert (again.predict(new[500:])["predicted"] == new["fate"][500:]).mean() > 0.85
    assert again.learn(new[500:550]) == trained.learn(new[500:550]) and again.predict(new).equals(trained.predict(new))


def test_numbers_stay_numbers_in_a_table_with_decimal_commas():
    table = orders()[:300].assign(fate=lambda rows: (rows["price"] < 5).astype(int))
    table.to_csv("orders.csv", index=False, sep=";", decimal=",")
    result = run(
        Config(corpus="orders.csv", target_field="fate", time_field="day", models="network", **SMALL), report=False
    )
    assert (TrainedModel(result.first.path).predict(table)["predicted"] == table["fate"]).mean() > 0.9


@pytest.fixture
def story():
    """A run whose model knows the contexts, and merges a third into the first."""

    @model("knowing", reads=())
    class Knowing(Learner):
        def __init__(self, spec):
            self.rows = 0

        def predict(self, inputs):
            return torch.zeros(len(inputs), 1, 2).log_softmax(2)

        def learn(self, targets):
            self.heard, self.rows = [(self.rows + n) // 300 for n in range(len(targets))], self.rows + len(targets)

        def log_entries(self, batch):
            merged = {"merged": [2, 0]} if self.rows == 900 else {}
            return {"contexts": {"heard": self.heard, "context": self.heard[-1]} | merged}

    return trained_on(orders(), "majority,last-label,knowing")


def texts(folder):
    files = (path for path in folder.rglob("*.*") if path.name not in ("checkpoint.safetensors", "vocabulary.json"))
    return "".join(path.read_text(errors="replace") for path in files)


def test_the_story_has_dates_rules_and_the_contexts_of_the_predictions(story):
    stored = story["knowing"]
    assert comings_and_goings(stored).to_numpy().tolist() == [
        [0, "began", "2024-01-01", "2024-10-26", 300],
        [1, "began", "2024-10-27", "2025-08-22", 300],
        [0, "came back", "2025-08-23", "2026-06-18", 300],
    ]
    assert stored.predictions["context"].tolist() == [0] * 300 + [1] * 300 + [0] * 300
    decides = describe_concepts(stored)["decides"]
    assert decides[0] == "price (high values go with “refunded”)" and decides[1].startswith("colour (category ")
    assert [label.get_text() for label in plot_visits(stored).axes[0].get_yticklabels()] == ["0 · price", "1 · colour"]
    assert plot_accuracy(story.models).axes[0].get_xlabel() == "date, from 2024-01-01"
    cells, target = example_at(examples_of(Run(story.path)), 450)
    assert [float(cells["price"]), target] == orders().loc[450, ["price", "fate"]].tolist()


def test_quote_decides_which_cells_are_written(story):
    page = write_report(story).read_text()
    lead = page.partition('<p class="lead">')[2].partition(". ")[0]
    assert "majority" in lead and "last-label" in lead and "the stream returns to 1 of them" in page
    assert "refunded" in page and "kowalczyk" not in texts(story.path)
    set_quote(story.path, "documents")
    assert SECRET in describe_concepts(Run(story.path)["knowing"])["decides"][1]

    set_quote(story.path, "none")
    assert not story.report.exists() and not list(story.path.glob("*/predictions.*"))
    assert describe_concepts(Run(story.path)["knowing"])["decides"][0].startswith("price (high values go with class")
    with pytest.raises(NothingToShow, match="quote is none"):
        examples_of(story)
    trained_on(orders(), "majority,network")
    assert not any(word in texts(story.path) for word in ("kowalczyk", "refunded", "retained", "green"))


def test_predictions_start_again_after_quote_was_none():
    table = orders()
    trained_on(table[:320], "majority", steps=32)
    trained_on(table[:640], "majority", steps=32, quote="none")
    found = trained_on(table, "majority", steps=32, quote="words").first.predictions
    assert found["row"].tolist() == list(range(640, 900))


def test_the_explorer_shows_the_contexts_and_the_row_or_image(story):
    contexts, scrub, opened = Contexts(), Scrub(), Run(story.path)
    contexts.show(opened, opened["majority"])
    assert "The contexts of knowing" in contexts.value and "2025-08-23" in contexts.value
    scrub.load(opened, opened["knowing"])
    scrub.slider.value = 20
    assert "context 1" in scrub.text.value and "Row 400, 2025-02-04" in scrub.text.value
    assert f">{orders()['price'][400]:g}<" in scrub.text.value

    Path("orders.csv").unlink()
    scrub.load(opened := Run(story.path), opened["knowing"])
    assert "the corpus is gone" in scrub.text.value
    digits = Run(run(Config(corpus="digits", lam=20, fragments=2, models="majority"), report=False).path)
    scrub.load(digits, digits.first)
    assert '<img src="data:image/png' in scrub.text.value
