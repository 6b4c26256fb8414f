"""Class-incremental streams, and the test set that scores them."""

import gzip
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from gltmn.analysis.tasks import accuracy_matrix
from gltmn.data.stream import make_stream
from gltmn.errors import InputError
from gltmn.experiment import Config, run, with_examples
from gltmn.extend import Learner, model
from gltmn.report.content import cells, findings
from gltmn.report.export import experiment_of, export, tables
from gltmn.sweep import sweep


def images(count):
    """Six classes, each of which lights one pixel."""
    y = np.arange(count) % 6
    return (255 * np.eye(6, dtype=np.uint8))[y].reshape(-1, 2, 3), y


TRAIN, TEST = images(240), images(60)
SMALL = Config(tasks=3, steps=10, hidden=8, device="cpu")


@pytest.fixture
def remembering():
    """A learner that knows the last `room` classes that it has learned, and answers the newest for any other."""

    @model("remember", room=6, reads=())
    class Remember(Learner):
        def __init__(self, spec, room):
            self.known, self.room = [0], room

        def predict(self, inputs):
            guess = inputs.flatten(2).argmax(2)
            guess = torch.where(torch.isin(guess, torch.tensor(self.known)), guess, self.known[-1])
            return (5.0 * torch.nn.functional.one_hot(guess, 6)).log_softmax(2)

        def learn(self, targets):
            new = targets.unique().tolist()
            self.known = [*(one for one in self.known if one not in new), *new][-self.room :]

    return Remember


def stream_of(config, *given):
    return make_stream(with_examples(config, *given))


def targets(stream):
    return torch.cat([batch.targets[:, 0] for batch in stream])


def test_each_example_comes_once_in_an_order_that_the_seed_draws():
    first, other = (stream_of(replace(SMALL, seed=seed), TRAIN) for seed in (0, 1))
    groups = [frozenset(part.tolist()) for part in targets(first).split(80)]
    assert [len(group) for group in groups] == [2, 2, 2] and targets(first).bincount().tolist() == [40] * 6
    assert groups != [frozenset(part.tolist()) for part in targets(other).split(80)]
    assert first[0].inputs.max() == 1 and first.features == (2, 3)
    assert np.bincount(stream_of(replace(SMALL, max_tokens=90), TRAIN).labels).tolist() == [3, 3, 3]
    blurred = targets(stream_of(replace(SMALL, blur=60), TRAIN))
    assert len(blurred[50:80].unique()) > 2 and len(blurred[:50].unique()) == 2


def test_the_test_set_ranks_a_model_that_forgets_last(remembering):
    config = replace(SMALL, models="short=remember(room=2),remember")
    result = run(config, stream=TRAIN, test=TEST)
    table = result.table()
    assert list(table)[:3] == ["final_accuracy", "anytime_accuracy", "forgetting"]
    assert table.loc["short"].iloc[:3].tolist() == pytest.approx([1 / 3, (1 + 1 / 2 + 1 / 3) / 3, 1])
    assert table.loc["remember"].iloc[:3].tolist() == [1, 1, 0]
    assert accuracy_matrix(result["short"]).loc[160].fillna(-1).tolist() == [0, 1, -1]
    assert findings(result.models)[0] == "remember has the highest final accuracy on the test set (1.000)."
    assert "Accuracy on the test set" in result.report.read_text(encoding="utf-8")

    runs = [result, run(replace(config, seed=1), stream=TRAIN, test=TEST, report=False)]
    exported = dict(tables(experiment_of(runs), "ci"))
    assert exported["results"]["Final accuracy"]["remember"].best
    assert [cells["short"].mean for cells in exported["final-accuracy-by-task"].values()] == ["0.000", "0.000", "1.000"]


def test_classes_in_turn_have_no_winner_without_a_test_set(remembering):
    by_class = tuple(array[TRAIN[1].argsort(kind="stable")] for array in TRAIN)
    config = Config(steps=10, models="short=remember(room=1),majority")
    result = run(config, stream=by_class, report=False)
    assert "names no winner" in findings(result.models)[0]
    assert not any(cell.best for cell in cells(result.models, "accuracy"))
    assert not run(config, stream=TRAIN, report=False).first.classes_in_turn
    tested = run(config, stream=by_class, test=TEST, report=False)["short"].metrics
    assert tested["final_accuracy"] == pytest.approx(1 / 6) and tested["forgetting"] > 0.5


def test_being_tested_changes_no_loss():
    config = replace(SMALL, models="network,gltmn(stm=2,max_modules=3,dropout=0.2)")
    plain, tested = (run(config, stream=TRAIN, test=test, report=False) for test in (None, TEST))
    assert all(plain[name].log.equals(tested[name].log) for name in plain.models)


def test_a_learner_whose_answers_lean_on_one_another_is_refused(remembering):
    @model("leaning", room=6, reads=())
    class Leaning(remembering):
        def predict(self, inputs):
            return (super().predict(inputs) + inputs.flatten(2).cumsum(0)).log_softmax(2)

    with pytest.raises(InputError, match="depends on the other test examples"):
        run(replace(SMALL, models="leaning"), stream=TRAIN, test=TEST, report=False)


def test_every_form_of_the_data_gives_one_stream():
    np.savez("set.npz", x_train=TRAIN[0], y_train=TRAIN[1][:, None], x_test=TEST[0], y_test=TEST[1])
    Path("idx").mkdir()
    for part, arrays in (("train", TRAIN), ("t10k", TEST)):
        for content, array in zip(("images-idx3", "labels-idx1"), arrays, strict=True):
            head = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            Path(f"idx/{part}-{content}-ubyte.gz").write_bytes(gzip.compress(head + array.astype("u1").tobytes()))
    datasets = (torch.utils.data.TensorDataset(*map(torch.tensor, arrays)) for arrays in (TRAIN, TEST))
    streams = [make_stream(replace(SMALL, corpus=corpus)) for corpus in ("set.npz", "idx")]
    assert len({one.digest() for one in (*streams, stream_of(SMALL, TRAIN, TEST), stream_of(SMALL, *datasets))}) == 1

    Path("idx/t10k-labels-idx1-ubyte.gz").write_bytes(gzip.compress(head))
    with pytest.raises(InputError, match="has been cut"):
        make_stream(replace(SMALL, corpus="idx"))


def test_digits_hold_out_their_own_test_images_and_tuning_never_sees_them():
    whole, tuning = (make_stream(Config(corpus="digits", tasks=5, split=split)) for split in ("all", "dev"))
    assert whole.tokens + len(whole.test.targets) == 1797 and tuning.tokens + len(tuning.test.targets) == whole.tokens
    learned = {image.numpy().tobytes() for batch in whole for image in batch.inputs}
    assert not learned & {image.tobytes() for image in whole.test.x.array}


def test_a_table_is_split_into_tasks_too():
    table = pd.DataFrame({"size": np.sin(range(240)), "kind": [f"k{n}" for n in TRAIN[1]]})
    stream = make_stream(replace(SMALL, corpus=table, target_field="kind"))
    assert [len(part.unique()) for part in targets(stream).split(80)] == [2, 2, 2] and not stream.previous_label


@pytest.mark.parametrize(
    ("changes", "test", "problem"),
    [
        ({"tasks": 7}, TEST, "only 6 classes"),
        ({"steps": 100}, TEST, "under one batch"),
        ({}, (TEST[0] / 255, TEST[1]), "They must be alike"),
        ({}, (TEST[0], TEST[1] + 1), "the class '6', which is not in the stream"),
        ({"previous_label": True}, TEST, "would give the model test labels"),
    ],
)
def test_what_cannot_be_scored_is_refused_before_any_folder_is_made(changes, test, problem):
    with pytest.raises(InputError, match=problem):
        run(replace(SMALL, **changes), stream=TRAIN, test=test)
    assert not Path("reports").exists()


def test_a_sweep_gives_a_table_with_intervals_in_one_call():
    seen = []

    def encoder(batch):
        seen.append(len(batch))
        return batch.flatten(1)

    config = replace(SMALL, models="network", lr=0.03)
    result = sweep(config, stream=TRAIN, test=TEST, encoder=encoder, seeds="0-2", workers=1)
    assert sum(seen) == 300 and result.metrics[0] == "final_accuracy" and result.failures.empty
    assert {"matrix.pdf", "results.tex"} <= {path.name for path in export(result, "paper")}
    assert r"$\pm$" in Path("paper/results.tex").read_text(encoding="utf-8")
