"""Threads are chosen by the work, change no result, and leave the process as it was."""

import pytest
import torch
from helpers import TINY
from learners import build, patterns, train

from gltmn.core import threads
from gltmn.experiment import Config, run
from gltmn.extend import Learner, lstm_cost, model


@pytest.fixture
def three_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(1)


@pytest.mark.parametrize(
    ("hidden", "variable", "expected"),
    [(8, None, 1), (1200, None, 3), (8, "OMP_NUM_THREADS", 3), (8, "MKL_NUM_THREADS", 3)],
)
def test_small_work_gets_one_thread_unless_the_user_says(hidden, variable, expected, three_threads, texts, monkeypatch):
    if variable:
        monkeypatch.setenv(variable, "3")

    @model("uniform", cost=lambda spec: lstm_cost(spec))
    class Uniform(Learner):
        def __init__(self, spec):
            self.size = spec.vocabulary

        def predict(self, inputs):
            return torch.zeros(*inputs.shape, self.size).log_softmax(2)

        def learn(self, targets):
            self.threads = torch.get_num_threads()

    seen = set()
    config = Config(**TINY | {"hidden": hidden}, corpus=texts, models="uniform")
    run(config, report=False, callback=lambda step: seen.add((step.learner.threads, torch.get_num_threads())))
    assert seen == {(expected, 3)} and torch.get_num_threads() == 3


@pytest.mark.parametrize(("name", "solver"), [("gltmn", "newton"), ("gltmn", "adam"), ("poe", "auto")])
def test_the_number_of_threads_changes_no_bit(name, solver, request, monkeypatch):
    learners = [build(name, solver=solver, weight_steps=3, dropout=0.2) for _ in range(2)]
    alone = train(learners[0], patterns(12))
    request.getfixturevalue("three_threads")
    monkeypatch.setattr(threads, "_FLOPS_A_THREAD", 1)
    with threads.one_torch_thread():
        assert threads.threads_for(100) == 3 and train(learners[1], patterns(12)) == alone


def test_an_error_in_any_thread_is_raised():
    with pytest.raises(ZeroDivisionError):
        threads.share_out(lambda thread, share: 1 / (thread - 1), items=4, threads=2)
