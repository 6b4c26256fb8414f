"""gltmn-hybrid on tables, and +cache on examples."""

import copy

import numpy as np
import pytest
import torch
from sklearn.metrics import adjusted_rand_score

from gltmn import build
from gltmn.data.examples import example_stream
from gltmn.errors import InputError
from gltmn.runs.folder import surviving_contexts
from gltmn.training import score


def concepts(order, length=500, noise=0.05, seed=0):
    """Rows whose class is the sign of the column that their concept names."""
    random, concept = np.random.default_rng(seed), np.repeat(order, length)
    x = random.normal(size=(len(concept), 6)).astype(np.float32)
    y = (x[np.arange(len(x)), concept] > 0) ^ (random.random(len(x)) < noise)
    return x, y.astype(np.int64), concept


def batches(x, y, steps=50):
    return [(batch.inputs, batch.targets) for batch in example_stream((x, y), steps, previous_label=True)]


def make(name="gltmn-hybrid", classes=2, **more):
    return build(name, vocabulary=classes, features=[6 + classes], previous_label=True, device="cpu", **more)


def train(learner, stream):
    """The predictions, and each batch's context once all merges are counted."""
    said, notes = [], []
    for inputs, targets in stream:
        said.append(learner.predict(inputs))
        learner.learn(targets)
        notes.append(learner.log_entries(0).get("contexts", {"context": 0}))
    survivors = surviving_contexts([note["merged"] for note in notes if "merged" in note])
    return torch.cat(said)[:, 0], [survivors.get(note["context"], note["context"]) for note in notes]


@pytest.mark.parametrize("name", ["gltmn-hybrid", "gltmn-recall"])
def test_each_concept_gets_one_context(name):
    x, y, concept = concepts([0, 1, 2, 0, 2, 1, 0])
    _, contexts = train(make(name), batches(x, y))
    assert len(set(contexts)) == 3 and adjusted_rand_score(concept[::50], contexts) > 0.9


@pytest.mark.parametrize("noise", [0, 0.2, 0.5])
def test_a_stream_with_no_drift_has_one_context(noise):
    x, y, _ = concepts([0], 6000, noise)
    assert len(set(train(make(), batches(x, y))[1])) == 1


def test_random_labels_are_not_predicted_though_the_next_row_holds_each():
    stream = example_stream(concepts([0], 4000, noise=0.5)[:2], previous_label=True)
    assert abs(score(make(), stream)["accuracy"] - 0.5) < 0.03


def test_a_concept_is_recalled_within_rows_and_a_frozen_context_does_not_change():
    x, y, _ = concepts([0, 1, 0], noise=0)
    stream, learner = batches(x, y), make()
    train(learner, stream[:13])
    frozen = copy.deepcopy(learner.contexts[0].state_dict())
    train(learner, stream[13:20])
    torch.testing.assert_close(learner.contexts[0].state_dict(), frozen, rtol=0, atol=0)
    right = train(learner, stream[20:21])[0].argmax(1).numpy() == y[1000:1050]
    assert learner.likeliest_contexts.index(0) < 10 and right[10:].mean() > 0.9


@pytest.mark.parametrize("name", ["gltmn-hybrid", "gltmn-recall", "network+cache"])
def test_a_row_is_predicted_from_the_rows_above_and_predicting_changes_nothing(name):
    stream, learner = batches(*concepts([0, 1, 0], 310)[:2]), make(name)
    train(learner, stream[:12])
    before, inputs = copy.deepcopy(learner.state_dict()), stream[12][0]
    whole = learner.predict(inputs).clone()
    for rows in (1, 17, 33):
        changed = torch.cat((inputs[:rows], stream[3][0][rows:]))
        torch.testing.assert_close(learner.predict(changed)[:rows], whole[:rows], rtol=0, atol=1e-6)
    if name == "gltmn-hybrid":
        torch.testing.assert_close(learner.state_dict(), before, rtol=0, atol=0)


def test_an_input_that_first_appears_later_in_a_batch_changes_no_earlier_row():
    (inputs, _), learner = batches(*concepts([0], 50)[:2])[0], make()
    inputs[:30, 0, 2] = 0
    assert torch.equal(learner.predict(inputs)[:30], learner.predict(inputs[:30]))


@pytest.mark.parametrize(("delay", "value", "learns"), [(0, 1, True), (0, 0.5, False), (7, 1, False)])
def test_only_the_fresh_label_of_the_row_before_is_taken_for_its_target(delay, value, learns):
    inputs = torch.zeros(30, 1, 8)
    inputs[:, 0, 7] = value
    last = make(label_delay=delay).predict(inputs)[-1, 0, 1].exp().item()
    assert last > 0.9 if learns else last == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize("name", ["gltmn-hybrid", "gltmn-recall+cache"])
def test_it_resumes_and_is_copied_bit_for_bit(name):
    stream, learner = batches(*concepts([0, 1, 2, 0], 310)[:2], steps=30), make(name, max_modules=3)
    train(learner, stream[:11])  # which ends while rows are held
    restored, copied = make(name, max_modules=3), copy.deepcopy(learner)
    restored.load_state_dict(copy.deepcopy(learner.state_dict()))
    whole, *others = (train(one, stream[11:]) for one in (learner, restored, copied))
    assert all(torch.equal(said, whole[0]) and contexts == whole[1] for said, contexts in others)


def test_a_new_class_keeps_what_was_learned():
    x, y, _ = concepts([0, 1, 0, 1], noise=0)
    y[1600:][x[1600:, 5] > 0.5] = 2
    narrow, wide = make(), make(classes=3)
    train(narrow, batches(x[:1500], y[:1500]))
    wide.load_state_dict(narrow.state_dict())
    right = train(wide, batches(x, y)[30:])[0].argmax(1).numpy() == y[1500:]
    assert right[20:100].mean() > 0.9 and right[-150:].mean() > 0.9


@pytest.mark.parametrize("when_full", ["evict", "merge", "refuse"])
def test_memory_stays_flat_while_concepts_keep_coming(when_full):
    stream, sizes = batches(*concepts([0, 1, 2, 3, 4, 5] * 2, 300)[:2]), []
    learner = make(max_modules=3, when_full=when_full)
    for half in (stream[:36], stream[36:]):
        train(learner, half)
        sizes.append(sum(tensor.nbytes for tensor in learner.state_dict().values()))
    assert len(learner.contexts) == 3 and sizes[1] < 1.03 * sizes[0]


def test_raw_arrays_of_any_scale_with_no_previous_label():
    x, y, _ = concepts([0], 1000, noise=0)
    x = torch.tensor(x * np.float32([1e-12, 1e30, 0, 1, 1, 1]))[:, None]
    stream = zip(x.split(20), torch.tensor(y)[:, None].split(20), strict=True)
    said, _ = train(build("gltmn-hybrid", vocabulary=2, features=[6], device="cpu"), stream)
    assert said.isfinite().all() and (said.argmax(1).numpy() == y)[200:].mean() > 0.95


def test_inputs_of_the_wrong_width_are_refused():
    with pytest.raises(InputError, match=r"inputs must have the shape \['steps', 1, 8\]"):
        make().predict(torch.zeros(5, 1, 7))


def test_the_cache_and_the_memory_each_pay_where_they_should():
    random = np.random.default_rng(0)
    x = np.repeat(random.normal(size=(200, 6)), 5, 0) + 0.01 * random.normal(size=(1000, 6))
    runs, returns = (x, np.repeat(random.integers(2, size=200), 5)), concepts([0, 1] * 4, 300, noise=0)[:2]

    def accuracy(arrays, name, **options):
        learner = build(name, vocabulary=2, features=[6], device="cpu", **options)
        return score(learner, example_stream(arrays, steps=2 if arrays is runs else 20))["accuracy"]

    assert accuracy(runs, "gltmn-hybrid") > accuracy(runs, "gltmn-hybrid", cache=False) + 0.1
    assert accuracy(returns, "gltmn-hybrid") > accuracy(returns, "gltmn-hybrid", memory=False) + 0.05


def test_the_cache_keeps_no_target_that_it_is_only_moved_past():
    learner, ((inputs, targets),) = make("network+cache"), batches(*concepts([0], 50)[:2])
    learner.predict(inputs)
    learner.advance(targets)
    assert learner.cache.rows.seen == 0
