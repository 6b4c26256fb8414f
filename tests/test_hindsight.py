"""Hindsight gives the same contexts however the documents arrive, and every place shows them under the same numbers."""

import json
import random
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from wordfreq import top_n_list

from gltmn.analysis.contexts import adjusted_rand, adjusted_rand_hindsight
from gltmn.analysis.history import memory_history
from gltmn.documents.contexts import _numbering
from gltmn.documents.hindsight import Hindsight
from gltmn.errors import InputError
from gltmn.experiment import Config, run
from gltmn.experts.interface import ModuleSpec
from gltmn.explorer.browse import _position
from gltmn.report.panels import describe_visits
from gltmn.runs.folder import ModelRun
from gltmn.runs.numbering import FILE, numbering_of
from gltmn.trackers.text import StreamTracker
from gltmn.trained import TrainedModel

WORDS, ZIPF = top_n_list("en", 3000), np.cumsum(1 / np.arange(1, 2001)).tolist()
RUSSIAN = top_n_list("ru", 2000)


def line(subject, rng):
    """`a` and `b` differ in one word of six, and take long to tell apart. `c` is in another language."""
    if subject == "c":
        return " ".join(rng.choices(RUSSIAN, cum_weights=ZIPF, k=12))
    own = WORDS[2000 + 200 * "ab".index(subject) :][:200]
    return " ".join(rng.sample(rng.choices(WORDS[:2000], cum_weights=ZIPF, k=20) + rng.choices(own, k=4), 24))


def documents():
    """The tracker opens a context for `c` before it has one for `b`, which comes first."""
    rng, subjects = random.Random(0), [subject for subject in "abc" + "ab" * 7 + "cab" for _ in range(25)]
    return pd.DataFrame({"text": [line(subject, rng) for subject in subjects], "subject": subjects})


def train(table, out, models="gltmn-hybrid"):
    config = Config(corpus=table, label_field="subject", models=models, out=out, quote="none", device="cpu")
    return run(config, report=False).first


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return train(documents(), tmp_path_factory.mktemp("whole") / "run")


def test_updates_read_only_what_is_new_and_give_what_one_run_gives(whole, monkeypatch):
    table, read, steps = documents(), [], Hindsight.read
    monkeypatch.setattr(Hindsight, "read", lambda self, text: (read.append(text), steps(self, text)))
    russian = set()
    for count in (60, 110, 300, 500):
        found = train(table[:count], "run").documents
        russian |= set(found["context"][55:75]) if count > 60 else set()
    assert len(read) == 500 + 3  # each update reads the last document of the one before again
    assert adjusted_rand_score(found["context"], whole.documents["context"]) == 1
    assert len(russian) == 1 and found["context"][0] == 0
    assert found["context"][30] > russian.pop() and whole.documents["context"][[30, 60]].tolist() == [1, 2]


def test_without_its_state_hindsight_reads_the_stream_again(whole):
    train(documents()[:300], "run")
    Path("run/gltmn-hybrid/hindsight/checkpoint.safetensors").write_text("cut")
    assert adjusted_rand_score(train(documents(), "run").documents["context"], whole.documents["context"]) == 1


def test_each_score_says_which_it_is(whole):
    table, metrics = whole.documents, whole.metrics
    online, hindsight = (adjusted_rand_score(table["label"], table[name]) for name in ("online_context", "context"))
    assert hindsight > 0.9 > online
    assert metrics["adjusted_rand"] == adjusted_rand(whole) == pytest.approx(online)
    assert metrics["adjusted_rand_hindsight"] == adjusted_rand_hindsight(whole) == pytest.approx(hindsight)
    assert f"{online:.2f} online, as it read, and {hindsight:.2f} in hindsight" in describe_visits(whole)
    single = train(documents()[:30], "run", "gltmn-hybrid(tracker=single)")
    assert "adjusted_rand_hindsight" not in single.metrics and "hindsight" not in describe_visits(single)


def test_every_place_has_the_numbers_of_the_report(whole):
    table, rng = whole.documents, random.Random(1)
    assert numbering_of(whole).numbers[:3] == [0, 2, 1]  # so the tracker's ids would be wrong
    for column in ("context", "online_context"):
        assert table[-75:].groupby("label")[column].agg(lambda found: found.mode()[0]).tolist() == [0, 1, 2]

    trained, texts = TrainedModel(whole.path), [" ".join(line(one, rng) for _ in range(9)) for one in "abc"]
    assert trained.context(texts) == TrainedModel(trained.save("saved")).context(texts) == [0, 1, 2]
    assert trained.token_losses(texts[2])["context"].iloc[-1] == 2

    batch = int(table["bytes"][:440].sum()) // whole.config["steps"]
    present = [move for move in memory_history(whole) if move.since <= batch][-1]
    assert "label c, context 2," in _position(whole, batch) and present.description == "context 2 recalled"
    early = int(table["bytes"][:40].sum()) // whole.config["steps"]
    assert "context 1 in hindsight (read as 0 at the time)" in _position(whole, early)


def test_a_model_from_before_numbers_were_stored_answers_with_those_of_its_report(whole):
    folder = Path(shutil.copytree(whole.path, "old/gltmn-hybrid"))
    ids = {number: one for one, number in enumerate(json.loads((folder / FILE).read_text())["numbers"])}
    (folder / FILE).unlink()
    whole.documents.replace({"online_context": ids}).to_csv(folder / "documents.csv", index=False)
    rng = random.Random(1)
    assert numbering_of(ModelRun(folder)).numbers == [0, 1, 2]
    assert TrainedModel(folder).context([" ".join(line(one, rng) for _ in range(9)) for one in "abc"]) == [0, 1, 2]


def test_of_two_contexts_within_one_the_larger_has_its_number():
    held, latest = Counter({(0, 1): 5, (0, 0): 2, (2, 1): 9}), Counter({(0, 0): 50, (3, 0): 4})
    numbering = _numbering(held, latest, unused=4)
    assert numbering.numbers == [4, 5, 1, 0] and [numbering.reported(one) for one in (0, 2, 3, 4)] == [1, 1, 0, 6]


def test_the_trackers_settings_hold_for_hindsight_too():
    found = train(documents()[:300], "run", "gltmn-hybrid(tracker=text(split=1000))").documents
    assert found["context"].nunique() == found["online_context"].nunique() == 2


@pytest.mark.parametrize("setting", [{"alike": 2}, {"keep": 3}, {"capacity": 0}, {"window": 0}, {"switch_in_line": 0}])
def test_a_setting_out_of_range_is_refused(setting):
    with pytest.raises(InputError, match=f"{[*setting][0]} of the tracker text must be"):
        StreamTracker(ModuleSpec(256, 0, 0, level="byte"), 4, **setting)
