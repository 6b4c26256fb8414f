"""A stored result is reused only if it is still the result."""

import json
import os
import re
import sys
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY, losses, snapshot
from IPython.core.interactiveshell import InteractiveShell

from gltmn.catalogue import load_plugins
from gltmn.errors import InputError
from gltmn.experiment import Config, Plan, run
from gltmn.mixers import weights
from gltmn.runs import verify
from gltmn.runs.folder import Run

# Its prediction is as sharp as VALUE says, from batch number START on.
MODEL = """
import dataclasses, functools, json, os, time, types
from pathlib import Path
import numpy as np, torch, yaml
from gltmn.extend import Learner, model

class Base(Learner):
    def __init__(self, spec):
        self.slope, self.batches = torch.linspace(0, 1, spec.vocabulary), 0
    def predict(self, inputs):
        sharpness = float(self.value()) if self.batches >= START else 0.5
        return (sharpness * self.slope).log_softmax(0).expand(*inputs.shape, -1)
    def learn(self, targets):
        self.batches += 1
    def state_dict(self):
        return {"batches": self.batches}
    def load_state_dict(self, state):
        self.batches = state["batches"]
"""


def mine(value="1", before="", body="", start=0):
    definition = f"@model('mine', reads=())\nclass Mine(Base):\n    def value(self): return {value}\n    {body}\n"
    return f"{MODEL.replace('START', str(start))}\n{before}\n{definition}"


def kept(value):
    return {"value": "self.kept", "body": f"def __init__(self, spec): super().__init__(spec); self.kept = {value}"}


# In each, N stands for 1 and then for 2. So do the environment variable and the files of `change`.
IN_CODE = {
    "a method": {"value": "N"},
    "a helper": {"value": "helper()", "before": "def helper(): return N"},
    "a helper in another file": {"value": "neighbour.helper()", "before": "import neighbour"},
    "a cached helper": {"value": "helper()", "before": "@functools.cache\ndef helper(): return N"},
    "a lambda": {"value": "helper()", "before": "helper = lambda: N"},
    "a default": {"value": "helper()", "before": "RATE = N\ndef helper(rate=RATE): return rate"},
    "a closure": {"value": "helper()", "before": "def make(rate): return lambda: rate\nhelper = make(N)"},
    "a partial": {"value": "helper()", "before": "helper = functools.partial(max, N, 0)"},
    "a property": {"value": "self.rate", "body": "rate = property(lambda self: N)"},
    "a class attribute": {"value": "self.rate", "body": "rate = N"},
    "a constant": {"value": "RATE", "before": "RATE = N"},
    "a dict": {"value": "RATES['a']", "before": "RATES = {'a': N}"},
    "a list": {"value": "RATES[0]", "before": "RATES = [N]"},
    "an array": {"value": "RATES[0]", "before": "RATES = np.full(3, N)"},
    "a tensor": {"value": "RATES[0]", "before": "RATES = torch.full([3], N)"},
    "a namespace": {"value": "given.rate", "before": "given = types.SimpleNamespace(rate=N)"},
    "a dataclass": {"value": "given.rate", "before": "@dataclasses.dataclass\nclass G: rate: int\ngiven = G(N)"},
    "the environment, on import": {"value": "RATE", "before": "RATE = os.environ['RATE']"},
    "the environment, when built": kept("os.environ['RATE']"),
    "a YAML file, when built": kept("yaml.safe_load(Path('rate.yaml').read_text())"),
    "an array in a file, when built": kept("np.load('rate.npy')"),
}
OUTSIDE = {
    "the environment": {"value": "os.environ['RATE']"},
    "a JSON file": {"value": "json.loads(Path('rate.yaml').read_text())"},
    "a library's setting": {"value": "np.get_printoptions()['edgeitems']"},
}
WAYS = [(way, start) for way in IN_CODE for start in (0, 16)] + [(way, 0) for way in OUTSIDE]


@pytest.fixture
def config(corpus):
    return lambda **changes: Config(**TINY | {"corpus": corpus, "models": "mine", "out": "run"} | changes)


@pytest.fixture
def change(monkeypatch, tmp_path):
    def change(number, source):
        monkeypatch.setenv("RATE", str(number))
        np.set_printoptions(edgeitems=number)
        np.save("rate.npy", number)
        Path("rate.yaml").write_text(str(number))
        Path("neighbour.py").write_text(f"def helper(): return {number}" + "\n" * number)
        sys.modules.pop("neighbour", None)
        Path("mine.py").write_text(re.sub(r"\bN\b", str(number), source) + "\n" * number)
        load_plugins(str(tmp_path / "mine.py"))

    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    with np.printoptions():
        yield change


@pytest.fixture
def as_on_a_long_stream(monkeypatch):
    """A replay does not get to the end for having time to spare."""
    monkeypatch.setattr(verify, "_LEAST_SECONDS", 0)


@pytest.mark.parametrize(("way", "start"), WAYS)
def test_a_change_is_refused_even_if_it_acts_only_late(way, start, config, change, as_on_a_long_stream):
    source = mine(**(IN_CODE | OUTSIDE)[way], start=start)
    change(1, source)
    run(config(), report=False)
    stored = snapshot("run")
    change(1, source)
    assert run(config(), report=False).reused == ["mine"]
    change(2, source)
    with pytest.raises(InputError, match="the registered code has changed.*set retrain to mine"):
        run(config())
    assert snapshot("run") == stored


def test_retraining_keeps_the_old_results_and_the_table_says_what_was_reused(config, change, capsys):
    change(1, mine(**OUTSIDE["the environment"]))
    first = run(config(models="mine,lstm,poe"), report=False)
    old, when = losses("run/mine"), first["lstm"].provenance
    assert "reused" not in first.summary() and re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d", when)
    os.environ["RATE"] = "1.001"
    second = run(config(models="mine,lstm", retrain="changed"), report=False)
    rows = {line.split()[0]: line for line in second.summary().splitlines() if line}
    assert rows["lstm"].endswith(when) and rows["mine"].endswith("-") and rows["Not"].endswith("code: poe.")
    assert f"lstm is reused, from {when}" in capsys.readouterr().err
    assert losses("run/mine") != old == losses("run/previous/1/mine") and list(Run("run/previous/1").models) == ["mine"]
    assert len(run(config(models="mine,lstm", retrain="changed"), report=False).reused) == 3


def test_a_stopped_run_does_not_resume_as_another_model(config, change):
    change(1, mine(**OUTSIDE["the environment"], start=4))
    with (plan := Plan(config())).locked(), closing(plan.steps("mine")) as steps:
        list(islice(steps, 6))
    os.environ["RATE"] = "2"
    with pytest.raises(InputError, match="the loss of batch 5 was"):
        run(config())


def test_a_memory_policy_is_replayed_through_its_first_cycles(config, change, as_on_a_long_stream):
    policy = "import os\nfrom gltmn.extend import memory_policy\n@memory_policy('mine')\n"
    change(1, policy + "def pick(s): return (one := s.stm[int(os.environ['RATE']) - 1]), (s.ltm or [one])[0]")
    late = config(models="gltmn", policy="mine", period=2000)
    run(late, report=False)
    os.environ["RATE"] = "2"
    with pytest.raises(InputError, match=r"the loss of batch 1\d was"):
        run(late)


@pytest.mark.parametrize("where", ["cell", "exec"])
def test_a_late_edit_to_code_in_no_file_is_refused(where, config, as_on_a_long_stream, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # which the shell replaces
    shell = InteractiveShell.instance() if where == "cell" else None

    def define(value):
        source = mine(value, start=16)
        shell.run_cell(source).raise_error() if shell else exec(source, {"__name__": "__main__"})

    define("1")
    assert run(config(), report=False)["mine"].config["source_complete"] == (where == "cell")
    define("(1)  # a comment")
    assert run(config(), report=False).reused == ["mine"]
    define("2")
    with pytest.raises(InputError, match="the registered code has changed"):
        run(config())
    InteractiveShell.clear_instance()


@pytest.mark.parametrize(
    "model",
    [
        {"value": "helper()", "before": "def helper():\n    'Version N.'\n    return 1  # N"},
        {"value": "len(calls.append(0) or 'a')", "before": "calls = [N]"},
        {"value": "1 + 0 * UNUSED", "before": "UNUSED = N"},
        kept("1; self.began = time.perf_counter()"),
    ],
)
def test_what_leaves_the_results_alone_is_no_change(model, config, change, capsys):
    for number in (1, 2):
        change(number, mine(**model))
        result = run(config(), report=False)
    assert result.reused == ["mine"] and "each time" not in capsys.readouterr().err


def test_a_model_that_never_repeats_itself_is_checked_by_its_source(config, change, capsys):
    for _ in range(2):
        change(1, source := mine(**kept("np.random.default_rng().random()") | {"value": "N * self.kept"}))
        run(config(), report=False)
    assert "mine gives other losses each time" in capsys.readouterr().err
    change(2, source)
    with pytest.raises(InputError, match="the registered code has changed"):
        run(config())


def test_an_edit_to_a_built_in_model_is_refused(config, monkeypatch):
    run(config(models="gltmn,ngram"), report=False)
    monkeypatch.setattr(weights.NewtonWeights, "_solve", lambda self, hessian, gradient: gradient)
    with pytest.raises(InputError, match="different run of gltmn: gltmn's own code has changed"):
        run(config(models="gltmn,ngram"))
    assert run(config(models="gltmn,ngram", retrain="changed"), report=False).reused == ["ngram"]


@pytest.mark.skipif(os.cpu_count() < 2, reason="there is one core")
def test_a_replay_has_as_many_threads_as_the_run_had(config, change):
    change(1, mine("torch.get_num_threads()"))
    with verify._threads(2):
        run(config(), report=False)
    assert run(config(), report=False).reused == ["mine"] and torch.get_num_threads() == 1


ADAM = """
import os, torch
from gltmn.extend import LSTM, NetworkLearner, model
@model("mine")
def mine(spec):
    network = LSTM(spec)
    return NetworkLearner(network, torch.optim.Adam(network.parameters(), 0.01 * float(os.environ["RATE"])))
"""


def test_the_rounding_of_another_processor_is_no_change(config, change, monkeypatch):
    change(1, ADAM)
    settings = {"hidden": 32, "lam": 2000}
    with monkeypatch.context() as other:
        other.setattr(verify, "get_host_cpu_name", lambda: "another")
        other.setattr(torch.backends.mkldnn, "enabled", False)  # so that the LSTM rounds otherwise
        run(config(**settings), report=False)
    assert losses("run/mine") != losses(run(config(**settings, out="here"), report=False)["mine"].path)
    assert run(config(**settings), report=False).reused == ["mine"]
    os.environ["RATE"] = "1.1"
    with pytest.raises(InputError, match="the loss of batch 2 was"):
        run(config(**settings))


@pytest.mark.parametrize(
    "edit",
    [
        lambda metrics: metrics.update(perplexity=1.5),
        lambda metrics: metrics["by_class"]["one"].update(confusion=0.123),
        lambda metrics: metrics.update(tokens_per_second=1e9),
        lambda metrics: (metrics.update(confusion=0.123), metrics.pop("crc32")),
    ],
)
def test_an_edited_metrics_file_is_not_believed(edit, config):
    path = run(config(models="lstm"), report=False)["lstm"].path / "metrics.json"
    path.write_text(json.dumps(metrics := json.loads(path.read_text()), sort_keys=True))  # only its layout
    assert Run("run")["lstm"].metrics == metrics
    edit(metrics)
    path.write_text(json.dumps(metrics))
    for use in (lambda: Run("run"), lambda: run(config(models="ngram"))):
        with pytest.raises(InputError, match="metrics.json"):
            use()
