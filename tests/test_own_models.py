"""A researcher's own learner is a model like any other."""

import random
import re
import subprocess
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import BIN, TINY, flags, losses, snapshot
from learners import MODEL_NAMES, VOCABULARY, patterns, train

from gltmn.catalogue import resolve
from gltmn.cli import main
from gltmn.config.parameters import PARAMETERS, RUN_PARAMETERS
from gltmn.errors import DivergedError, InputError
from gltmn.experiment import Config, Plan, run
from gltmn.explorer.app import Explorer
from gltmn.extend import LSTM, Learner, NetworkLearner, model
from gltmn.models.registry import registered
from gltmn.report.content import commands
from gltmn.runs.folder import Run
from gltmn.trained import TrainedModel


class Fading(Learner):
    def __init__(self, spec, keep):
        self.counts, self.keep = torch.zeros(spec.vocabulary, spec.vocabulary), keep

    def predict(self, inputs):
        self.inputs, counts = inputs, self.counts[inputs] + 0.03
        return (counts / counts.sum(2, keepdim=True)).log()

    def learn(self, targets):
        self.counts *= self.keep
        self.counts.index_put_((self.inputs, targets), torch.tensor(1.0), accumulate=True)


class Noisy(NetworkLearner):
    """Tied weights, a scheduler, all three global generators, and a log of its own."""

    saved = ("scheduler", "draws")

    def __init__(self, spec):
        network = LSTM(spec)
        network.decoder.weight = network.embedding.weight
        super().__init__(network, torch.optim.AdamW(network.parameters(), spec.lr), spec.clip)
        self.scheduler, self.draws = torch.optim.lr_scheduler.StepLR(self.optimiser, 3, 0.8), []

    def extra_loss(self, loss):
        self.draws.append(random.random() + np.random.rand())
        return self.draws[-1] * self.logits.square().mean()

    def after_step(self):
        self.scheduler.step()

    def log_entries(self, batch):
        return {"penalty": {"batch": batch, "total": torch.tensor(sum(self.draws))}}


@pytest.fixture
def config(corpus):
    model("fading", keep=1.0, reads=())(Fading)
    model("noisy")(Noisy)
    return lambda **changes: Config(**TINY | {"corpus": corpus, "embedding": 8} | changes)


def stop_after(config, batches):
    plan = Plan(config)
    with plan.locked(), closing(plan.steps(config.choices[0].label)) as steps:
        return [step.index for step in islice(steps, batches)]


def test_it_is_in_the_table_the_report_and_the_explorer_without_its_code(config):
    result = run(config(models="leaky=fading(keep=0.5),fading,lstm,fast=lstm(lr=0.1)", fragments=12), report=False)
    assert list(result.models) == ["lstm", "fast", "fading", "leaky"] and result.table()["perplexity"].is_unique
    assert losses(result["fast"].path) == losses(
        run(config(models="lstm", lr=0.1, fragments=12), report=False).first.path
    )
    assert result["leaky"].config["model"]["options"] == {"keep": 0.5} and "fading(keep=0.5)" in commands(result)[0]

    registered.clear()
    assert main(["report", str(result.path)]) == 0
    assert re.search(r"Against fading \([\d.]+\), the perplexity of leaky is", result.report.read_text("utf-8"))
    explorer = Explorer(result.path)
    explorer.models.value, explorer.tabs.value = "leaky", "Compare"
    assert explorer.scrub.model.name == "leaky" and "leaky" in explorer.compare.page.value
    explorer.sample.button.click()
    assert "has no checkpoint" in explorer.sample.page.value


def test_nested_state_resumes_exactly_and_loads_as_a_trained_model(config, texts):
    whole, broken = (config(models="noisy", dropout=0.3, out=out) for out in ("whole", "broken"))
    run(whole, report=False)
    assert [index for batches in (2, 1, 5) for index in stop_after(broken, batches)] == list(range(8))
    stored = run(broken, report=False)["noisy"]
    for name in ("losses.jsonl", "penalty.jsonl"):
        assert Path("broken/noisy", name).read_bytes() == Path("whole/noisy", name).read_bytes()
    assert [entry["batch"] for entry in stored.entries("penalty")] == list(range(18))

    trained = TrainedModel(stored.path)
    before = trained.score(texts["one"])
    assert trained.score(texts["one"]) == before and len(trained.sample(tokens=30)) == 30
    trained.learn(texts["one"])
    assert trained.score(texts["one"]) != before


def test_without_a_whole_state_it_starts_over_and_says_so(config, capsys):
    @model("partial")
    class Partial(Noisy):
        def state_dict(self):
            return {"network": self.network.state_dict()}

    for name, reason in (("fading", "it has no state_dict"), ("partial", "its state_dict leaves out")):
        stop_after(config(models=name, out="broken"), 5)
        run(config(models=name, out="broken"), report=False)
        assert f"{name} cannot resume, and starts over: {reason}" in capsys.readouterr().err
        assert losses(f"broken/{name}") == losses(run(config(models=name), report=False)[name].path)


def test_a_state_that_cannot_be_saved_is_refused_before_training(config):
    @model("unsaved")
    class Unsaved(Noisy):
        def state_dict(self):
            return {"parts": [self.optimiser]}

    with pytest.raises(InputError, match=r"unsaved: state_dict\(\)\['parts'\]\[0\] is a AdamW"):
        run(config(models="lstm,unsaved"))
    assert not Path("reports").exists()


def test_an_option_is_the_models_own_unless_the_spec_has_it(config):
    model("mine", lam=2.5, window=3, lr=0.5, name="x", sizes=(1, 2))(lambda spec, **options: options)
    chosen = resolve(config(models="mine(name=1e3,sizes=(4,5),lam=1k)", window=7))
    assert chosen.options == {"lam": 1000.0, "window": 3, "name": "1e3", "sizes": (4, 5)}
    assert (chosen.values["lam"], chosen.spec(5).lr) == (600, 0.5)
    assert [resolve(config(models=text, lr=0.1)).spec(5).lr for text in ("mine", "mine(lr=0.2)")] == [0.1, 0.2]


def test_only_a_model_that_is_registered_as_an_oracle_is_told_the_class(config):
    class Told(Fading):
        label = None

        def reveal(self, label):
            self.label = label

        def log_entries(self, batch):
            return {"told": [self.label]}

    model("told", oracle=True, keep=1.0)(Told)
    model("independent-of-labels", keep=1.0)(Told)
    result = run(config(models="told,independent-of-labels,lstm"))
    assert result["told"].entries("told") == [[label] for label in result["told"].log["domain"]]
    assert result["independent-of-labels"].entries("told") == [[None]] * 18
    assert "The oracle told, which is told the class" in result.report.read_text(encoding="utf-8")


def test_a_model_that_diverges_is_reported_and_the_others_run(config):
    with pytest.raises(DivergedError, match="wild diverged.*The other models have finished"):
        run(config(models="wild=lstm(lr=1e6),fading", out="run"))
    result = Run("run")
    assert list(result.models) == ["fading"] and list(result.diverged) == ["wild"] and "wild" in result.summary()
    assert "wild diverged in run" in result.report.read_text(encoding="utf-8")


def test_a_plugin_serves_the_command_and_is_never_run_by_opening_a_folder(corpus):
    Path("mine").mkdir()
    Path("mine/neighbour.py").write_text("RATE = 0.01\n")
    Path("mine/method.py").write_text(
        "import torch\nfrom neighbour import RATE\nfrom gltmn.extend import LSTM, NetworkLearner, model\n"
        "open('loaded', 'a').close()\n"
        "@model('sgd')\ndef sgd(spec):\n    network = LSTM(spec)\n"
        "    return NetworkLearner(network, torch.optim.SGD(network.parameters(), RATE))\n"
    )
    arguments = flags(**TINY, corpus=corpus, models="sgd", plugins="mine/method.py", out="run")
    done = subprocess.run([BIN / "gltmn", "run", "--no-report", *arguments], capture_output=True, text=True)
    assert done.returncode == 0 and "sgd" in done.stdout, done.stderr

    Path("loaded").unlink()
    assert "--plugins=mine/method.py" in commands(Run("run"))[0]
    with pytest.raises(InputError, match="must first be registered"):
        TrainedModel("run/sgd")
    assert not Path("loaded").exists()
    before = snapshot("run")
    assert main(["run", "--no-report", *arguments]) == 0 and snapshot("run") == before  # the same hash in this process


@pytest.mark.parametrize(
    ("changes", "unread"),
    [
        ({"models": "gltmn", "weight_lr": 0.1}, ["weight_lr"]),
        ({"models": "gltmn", "weight_lr": 0.1, "solver": "adam"}, []),
        ({"models": "lstm", "modules": "gru"}, ["modules"]),
        ({"models": "lstm,poe", "modules": "gru"}, []),
        ({"models": "lstm(stm=3)"}, ["stm"]),
        ({"models": "ngram", "lr": 0.1, "languages": "en,fr", "top_words": 9}, ["languages", "top_words", "lr"]),
    ],
)
def test_a_parameter_that_nothing_reads_gets_a_warning(changes, unread, corpus):
    warnings = Plan(Config(corpus=corpus, lam=400, fragments=4, **changes)).warnings()
    assert [warning.partition(" has no effect")[0] for warning in warnings] == unread


def test_lstm_large_says_when_it_is_not_size_matched():
    def warnings(**changes):
        return Plan(Config(models="lstm-large,gltmn", lam=200, fragments=5, **changes)).warnings()

    (warning,) = warnings(hidden=16)
    assert not warnings() and not warnings(hidden=16, large_hidden=warning.split()[-1].rstrip("."))


OTHER_VALUES = {
    "dtype": "bfloat16",
    "modules": "gru",
    "policy": "fifo",
    "solver": "adam",
    "normalize": True,
    "cache_mode": "global",
}
OTHER_VALUES |= {"dropout": 0.4, "cache_theta": 2, "cache_share": 0.4, "ngram_entries": 10_000, "stm": 1, "shared": 1}


@pytest.mark.parametrize(("name", "level"), [(name, "char") for name in MODEL_NAMES] + [("gltmn-hybrid", "byte")])
def test_what_a_model_does_not_read_makes_no_difference(name, level):
    given, vocabulary, batches = TINY, VOCABULARY, patterns(7)
    if level == "byte":
        given, vocabulary = TINY | {"corpus": ["text"]}, 256
        batches = [(inputs.view(-1, 1), inputs.view(-1, 1).roll(-1)) for inputs, _ in batches]
    chosen = resolve(Config(**given), name)
    unread = PARAMETERS.keys() - RUN_PARAMETERS - chosen.reads
    other = resolve(Config(**given | {key: OTHER_VALUES.get(key, 3) for key in unread}), name)
    assert train(other.build(vocabulary, 2), batches) == train(chosen.build(vocabulary, 2), batches)
