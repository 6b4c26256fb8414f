"""Using a trained model on new text."""

import math
from pathlib import Path

import pytest
from helpers import TINY, made_up_text, snapshot
from learners import MODEL_NAMES

from gltmn.errors import InputError
from gltmn.experiment import Config, run
from gltmn.runs.folder import Run
from gltmn.trained import TrainedModel

TEXTS = {"one": made_up_text("abcde", 1, 900), "two": made_up_text("vwxyz", 2, 900)}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    sizes = TINY | {"lam": 4000, "fragments": 8, "lr": 0.03, "period": 2000, "out": tmp_path_factory.mktemp("run")}
    return run(Config(**sizes, corpus=TEXTS, models="gltmn,lstm+cache,gltmn-recall"), report=False)


@pytest.mark.parametrize("name", ["gltmn", "lstm+cache", "gltmn-recall"])
def test_every_token_is_scored_in_order(name, stored):
    model, text = TrainedModel(stored[name].path), TEXTS["one"][:130].strip()
    whole = model.token_losses(text)
    assert "".join(whole["token"]) == text + "\n" and model.score(text) == pytest.approx(whole["loss"].mean())
    for length in (1, 23, 129):
        start = model.token_losses(text[:length] + "z")
        assert list(start["loss"][:length]) == pytest.approx(list(whole["loss"][:length]), abs=1e-5)
    assert model.score(text[:-1] + "z") != model.score(text)
    assert model.score([text, "a"]) == [model.score(text), model.score("a")]


@pytest.mark.parametrize("corpus", [TEXTS, TEXTS["one"].splitlines()[:10]], ids=["classes", "documents"])
def test_every_model_scores_learns_and_writes(corpus):
    names = [name for name in MODEL_NAMES if "independent" not in name]
    result = run(Config(**TINY | {"lam": 200, "fragments": 2}, corpus=corpus, models=names), report=False)
    for name in names:
        model, text = TrainedModel(result[name].path), "abc de " * 20
        before = model.score(text)
        model.learn([text] * 3)
        assert model.score(text) < before and model.sample(tokens=3), name


def test_the_weights_follow_the_text_and_the_modules_stay_fixed(stored):
    gltmn, model = stored["gltmn"], TrainedModel(stored["gltmn"].path)
    other = next(name for name in TEXTS if name != gltmn.log["domain_name"].iloc[-1])
    losses = model.token_losses(TEXTS[other][-1500:])["loss"]
    assert losses[-500:].mean() < losses[:40].mean() - 0.5

    copy = model._copy(None)
    model._copy = lambda label: copy
    model.score(TEXTS[other][-300:])
    changed = {name for name, old in model.learner.state_dict().items() if not old.equal(copy.state_dict()[name])}
    assert changed == {"bank.state", "bank.batches", "weights.raw"}


def test_unknown_tokens_are_counted_and_cost_more(stored, capsys):
    model = TrainedModel(stored["gltmn"].path)
    score = model.score("ab ☃☃ c")
    assert (score.tokens, score.unknown) == (8, 2) and score > model.score("ab ab c")
    assert "2 of 8 tokens are not in the model's vocabulary" in capsys.readouterr().err

    sizes = TINY | {"lr": 0.05, "level": "word", "top_words": 20}
    words = TrainedModel(run(Config(**sizes, corpus=TEXTS, models="lstm"), report=False).first.path)
    gibberish = words.score("qq rr ss tt " * 10)
    assert gibberish.unknown == 40 and gibberish > max(math.log(len(words.vocabulary)), words.score(TEXTS["one"][:300]))


def test_it_says_which_context_a_text_is_in(stored):
    recall = stored["gltmn-recall"]
    usual = recall.contexts["context"].groupby(recall.log["domain_name"]).agg(lambda found: found.mode()[0])
    assert (
        TrainedModel(recall.path).context([text[-200:] for text in TEXTS.values()]) == list(usual) and usual.is_unique
    )
    with pytest.raises(InputError, match="gltmn does not track contexts"):
        TrainedModel(stored["gltmn"].path).context("abc")


def test_what_was_learned_is_saved_and_nothing_is_overwritten(stored):
    model, before = TrainedModel(stored["gltmn"].path), snapshot(stored.path)
    for _ in range(2):
        assert len(model.learn(["a", "dead beed " * 100])) == 2
        assert TrainedModel(model.save("mine")).score("dead beed") == model.score("dead beed")
    assert model.score("dead beed") < TrainedModel(stored["gltmn"].path).score("dead beed")
    for saving, folder in ((model, stored["gltmn"].path), (TrainedModel(stored["lstm+cache"].path), "mine")):
        with pytest.raises(InputError, match="Choose a new folder"):
            saving.save(folder)
    assert snapshot(stored.path) == before and not Run(stored.path).unfinished


def test_a_model_of_classes_has_no_text_methods():
    result = run(Config(models="gltmn", hidden=4, stm=2), stream=([0, 1] * 20, ["dry", "wet"] * 20), report=False)
    model = TrainedModel(result["gltmn"].path)
    for method in (model.score, model.learn, model.token_losses, model.context, lambda _: model.sample()):
        with pytest.raises(InputError, match="needs a model of text, and gltmn predicts a table's classes"):
            method("dry")


def test_bad_input_gets_a_hint(stored):
    model = TrainedModel(stored["gltmn"].path)
    for call, message in (
        (lambda: TrainedModel(stored.path), "is a run's folder. Give one model's, such as .*gltmn"),
        (lambda: TrainedModel("nowhere"), "does not exist"),
        (lambda: model.score(" \n"), "The text is empty"),
        (lambda: model.score(Path("a.txt")), "must be a string, not a PosixPath"),
    ):
        with pytest.raises(InputError, match=message):
            call()
