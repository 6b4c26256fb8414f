"""What gltmn-recall and gltmn-hybrid promise, on made-up languages."""

import random
from pathlib import Path
from statistics import fmean

import pytest
import torch
from helpers import TINY, made_up_text
from learners import VOCABULARY, build, train
from torch.testing import assert_close

from gltmn.analysis.contexts import context_table, delays
from gltmn.analysis.memory import memory_history
from gltmn.catalogue import resolve
from gltmn.experiment import Config, run
from gltmn.experts.bank import Bank
from gltmn.explorer.browse import sample_classes
from gltmn.runs.checkpoint import load_checkpoint, save_checkpoint
from gltmn.trackers.text import _open_for
from gltmn.trained import TrainedModel

RECALLING = ("gltmn-recall", "gltmn-hybrid")


def language(number, batches, seed=0):
    """Batches of a Markov chain. All chains use the same tokens, and none reads on from an earlier call."""
    chain = (2 * torch.randn(VOCABULARY, VOCABULARY, generator=torch.Generator().manual_seed(number))).softmax(1)
    generator = torch.Generator().manual_seed(seed)
    text = [torch.randint(VOCABULARY, (10,), generator=generator)]
    for _ in range(20 * batches):
        text.append(chain[text[-1]].multinomial(1, generator=generator)[:, 0])
    text = torch.stack(text)
    return list(zip(text[:-1].split(20), text[1:].split(20), strict=True))


def story(*languages, batches=5):
    return [batch for seed, number in enumerate(languages) for batch in language(number, batches, seed)]


def contexts(learner, batches):
    found = []
    for batch in batches:
        train(learner, [batch])
        found.append(learner.note["context"])
    return found


def test_it_grows_for_new_text_however_late_and_for_nothing_else():
    learner = build("gltmn-recall", stm=1)
    assert set(contexts(learner, story(*[0] * 20))) == {0}
    assert contexts(learner, story(1, 0, 1, 0, 1, 2, 0, 2))[4::5] == [1, 0, 1, 0, 1, 2, 0, 2]
    assert learner.ensemble().modules == 3


@pytest.mark.parametrize("model", RECALLING)
def test_a_context_is_recalled_within_the_first_batch(model):
    learner = build(model, lr=0.05, stm=1)
    settled = fmean(train(learner, story(0, batches=40))[-5:])
    train(learner, story(1, batches=40))
    assert train(learner, language(0, 1, seed=9))[0] < settled + 0.25
    assert learner.note["heard"][3:] == [0] * 17


@pytest.mark.parametrize("model", [*RECALLING, "gltmn-recall+cache"])
def test_a_switch_within_a_batch_does_not_change_the_predictions_before_it(model):
    learner = build(model, dropout=0.2, shared=1)
    train(learner, story(0, 1, 2, 0))
    ((stay, _),), ((leave, _),) = language(0, 1, seed=9), language(1, 1, seed=9)
    expected = learner.predict(stay).clone()
    for step in (1, 7, 14):
        predicted = learner.predict(torch.cat((stay[:step], leave[step:])))
        assert learner.likeliest_contexts[-1] == 1 and torch.equal(predicted[:step], expected[:step])
        assert_close(predicted.logsumexp(2), torch.zeros(20, 10))


def test_ltm_is_frozen_and_is_not_run(monkeypatch):
    learner, ran = build("gltmn-recall", stm=1, max_modules=20), []
    train(learner, story(*range(20), 7, batches=3))
    assert len(learner.contexts) == 20
    before = [{name: tensor.clone() for name, tensor in c.state_dict().items()} for c in learner.contexts]
    forward = Bank.forward
    monkeypatch.setattr(Bank, "forward", lambda *arguments: ran.append(1) or forward(*arguments))
    train(learner, language(7, 20, seed=99))
    same = [
        all(map(torch.equal, old.values(), c.state_dict().values()))
        for old, c in zip(before, learner.contexts, strict=True)
    ]
    assert same == [slot != 7 for slot in range(20)] and len(ran) < 2.5 * 20


def test_at_its_limit_it_evicts_the_context_longest_unused():
    learner = build("gltmn-recall", shared=1, when_full="evict")
    assert contexts(learner, story(0, 1, 2, 0, 3, 0, 2, 1))[4::5] == [0, 1, 2, 0, 3, 0, 2, 4]
    assert learner.ensemble().modules == TINY["max_modules"]


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        ("gltmn-recall", {"shared": 1, "modules": "gru"}),
        ("gltmn-hybrid", {"shared": 1}),
        ("gltmn-recall", {"shared": 2}),
    ],
)
def test_it_resumes_exactly_through_growth_and_eviction(model, changes):
    batches, broken = story(0, 1, 2, 0, 3, 1, batches=3), []
    learner = build(model, dropout=0.2, when_full="evict", **changes)
    for start in range(0, len(batches), 2):
        broken += train(learner, batches[start : start + 2])
        save_checkpoint(Path("checkpoint"), learner.state_dict(), {})
        learner = build(model, dropout=0.2, when_full="evict", **changes)
        learner.load_state_dict(load_checkpoint(Path("checkpoint"))[0])
    assert broken == train(build(model, dropout=0.2, when_full="evict", **changes), batches)
    assert learner.tracker.ids.max() >= len(learner.contexts)


@pytest.mark.parametrize("model", RECALLING)
def test_the_run_folder_tells_what_it_found(model):
    texts = {name: made_up_text(letters, 0) for name, letters in {"a": "abcd", "b": "efgh", "c": "ijkl"}.items()}
    settings = TINY | {"lam": 2000, "fragments": 15, "shared": 1, "lr": 0.05}
    stored = run(Config(**settings, corpus=texts, models=model), report=False)[model]
    table = context_table(stored)
    assert table.shape == (3, 3) and (table > 0).sum().tolist() == [1, 1, 1] and delays(stored).max() <= 30
    for placement in memory_history(stored)[1:]:
        weights = stored.weights.iloc[placement.since].dropna()
        assert sorted(placement.stm + placement.ltm) == list(weights.index) and (weights[placement.stm] != 0).all()
    for name, text in sample_classes(stored, tokens=100).items():
        assert sum(character in texts[name] for character in text) > 80
    trained = TrainedModel(stored.path)
    assert trained.score(texts["b"][:2000]) == trained.score(texts["b"][:2000]) < 2


MAIL = (
    "Mar {} {}:{} relay smtpd: ",
    "connect from host {}",
    "queued as {} for delivery",
    "disconnect after {} commands",
)
DISK = ("[{}.{}] storage/node-{} ", "wrote block {} to the journal", "flushed {} dirty pages", "checksum of {} is good")


def log(source, lines, seed=0):
    rng, (head, *messages) = random.Random(seed), source
    return "".join(f"{head}{messages[n % len(messages)]}\n".format(*rng.choices(range(999), k=4)) for n in range(lines))


def prose(letters, lines, seed=0):
    """Lines of a made-up language, whose words do not depend on the `seed`."""
    rng = random.Random(letters)
    words = ["".join(rng.choices(letters, range(len(letters), 0, -1), k=rng.randint(2, 7))) for _ in range(2000)]
    rng, weights = random.Random(seed), [1 / rank for rank in range(1, 2001)]
    return "".join(" ".join(rng.choices(words, weights, k=18)) + "\n" for _ in range(lines))


def on_one_row(model="gltmn-hybrid", **changes):
    return resolve(Config(**{"rows": 1, "level": "byte", "device": "cpu"} | changes), model).build(256, classes=1)


def byte_batches(text, steps=200):
    tokens = torch.tensor(list(f"\n{text}".encode()))[:, None]
    return list(zip(tokens[:-1].split(steps), tokens[1:].split(steps), strict=True))


def notes(learner, batches):
    found = []
    for batch in batches:
        train(learner, [batch])
        found.append(learner.note)
    return found


ONE, TWO = "etaoinshrdlu", "aikmupzvjyog"
SOURCES = [prose(ONE, 25), log(MAIL, 30), prose(TWO, 25), log(DISK, 30)]
SMALL = {"hidden": 8, "embedding": 4}
ONE_ROW = [("gltmn-hybrid", {}), ("gltmn-hybrid", SMALL | {"modules": "lstm"}), ("gltmn-recall", SMALL)]


@pytest.mark.parametrize("steps", [73, 200])
def test_one_row_finds_its_sources_and_recalls_them_within_a_line(steps):
    again = [log(MAIL, 5, seed=1), prose(ONE, 3, seed=1), log(DISK, 5, seed=1), prose(TWO, 3, seed=1)]
    learner = on_one_row()
    followed = [one for note in notes(learner, byte_batches("".join(SOURCES + again), steps)) for one in note["heard"]]
    start = len("".join(SOURCES))
    for text, context in zip(again, (1, 0, 3, 2), strict=True):
        assert set(followed[start + 40 : start + len(text)]) == {context}
        start += len(text)
    assert learner.tracker.ids.tolist() == [0, 1, 2, 3]


def test_one_row_needs_no_line_breaks_and_no_bytes():
    text = "".join(prose(letters, 25, seed) for seed, letters in enumerate((ONE, TWO, ONE))).replace("\n", " ")
    found = [note["context"] for note in notes(on_one_row("gltmn-recall", level="char", **SMALL), byte_batches(text))]
    assert (max(found), found[-1]) == (1, 0)


@pytest.mark.parametrize(
    "text",
    [
        log(MAIL, 40) + log((MAIL[0], "WARNING: lost the lock on /var/spool/{}, retrying"), 100) + log(MAIL, 20),
        log(MAIL, 40) + log((MAIL[0], "refused {} as spam", "greylisted {}", "no such user {}"), 100),
        prose(ONE, 30) + "ERROR: Buy quick wigwam fixings, by gum, for 99 kopecks!\n" * 100 + prose(ONE, 10, seed=1),
        prose(ONE, 30) + prose(ONE, 40, seed=1).replace(" e", " wyvyx gumpf e").replace(" t", " Kyzyl t"),
    ],
    ids=["one message", "other messages", "one message in prose", "one topic"],
)
def test_a_burst_is_not_a_context(text):
    assert {note["context"] for note in notes(on_one_row(), byte_batches(text))} == {0}


def two_kinds_of_message_that_meet():
    """One log, whose short header goes with messages of one kind, then of another, and then of every kind."""
    first = [f"connection from host {word}" for word in ("opened", "closed", "refused")]
    second = [f"scrubbing the volume {word}" for word in ("started", "paused", "done")]
    others = [f"{word} said hello to the server" for word in prose(TWO, 3).split()]
    head = "<{}> [{}/{}] # "
    return log((head, *first), 20) + log((head, *second), 20) + log((head, *others), 150)


def test_contexts_that_turn_out_to_be_one_are_merged_and_the_slot_is_used_again():
    learner = on_one_row()
    notes(learner, byte_batches(prose(ONE, 60)))
    tracker = learner.tracker
    _open_for(tracker, tracker.pool.pieces[-20:])  # as a false alarm would
    learner._open(1)
    found = notes(learner, byte_batches(prose(ONE, 80, seed=1)))
    ((absorbed, survivor),) = [note["merged"] for note in found if "merged" in note]
    assert {absorbed, survivor} == {0, 1} and set(found[-1]["heard"]) == {survivor}
    last = notes(learner, byte_batches(log(MAIL, 30)))[-1]
    assert (last["context"], last["place"]) == (2, absorbed)


def test_a_passage_in_another_language_keeps_its_context_though_it_never_returns():
    found = notes(on_one_row(), byte_batches(prose(ONE, 40) + prose(TWO, 14) + prose(ONE, 200, seed=1)))
    assert sum("parent" in note for note in found) == 1 and not any("merged" in note for note in found)


@pytest.mark.parametrize(("model", "changes"), ONE_ROW)
def test_one_row_resumes_exactly_through_merging_growth_and_eviction(model, changes):
    batches, broken = byte_batches(two_kinds_of_message_that_meet() + "".join(SOURCES)), []
    changes = changes | {"max_modules": 3, "when_full": "evict"}
    learner, whole = on_one_row(model, **changes), on_one_row(model, **changes)
    for start in range(0, len(batches), 5):
        broken += train(learner, batches[start : start + 5])
        save_checkpoint(Path("checkpoint"), learner.state_dict(), {})
        learner = on_one_row(model, **changes)
        learner.load_state_dict(load_checkpoint(Path("checkpoint"))[0])
    assert broken == train(whole, batches)
    assert learner.tracker.ids.tolist() == whole.tracker.ids.tolist() and learner.tracker.ids.max() > 3


@pytest.mark.parametrize(("model", "changes"), ONE_ROW)
def test_on_one_row_a_switch_changes_neither_the_past_nor_a_sleeping_context(model, changes):
    learner = on_one_row(model, **changes)
    train(learner, byte_batches("".join(SOURCES)))
    stay, leave = (byte_batches(text)[0][0] for text in (log(DISK, 9, seed=1), prose(ONE, 3, seed=1)))
    expected = learner.predict(stay).clone()
    before = [{name: tensor.clone() for name, tensor in c.state_dict().items()} for c in learner.contexts]
    for step in (1, 60, 120):
        predicted = learner.predict(torch.cat((stay[:step], leave[: 200 - step])))
        assert learner.likeliest_contexts[-1] == 0 and torch.equal(predicted[:step], expected[:step])
    train(learner, byte_batches(log(DISK, 9, seed=1)))
    same = [
        all(map(torch.equal, old.values(), c.state_dict().values()))
        for old, c in zip(before, learner.contexts, strict=True)
    ]
    assert same == [True, True, True, False]
