"""The CUDA path. Without a GPU, only its kernels are checked, in Triton's interpreter."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import ROOT
from learners import MODEL_NAMES, build, patterns, train

from gltmn.models.learner import mixture_of
from gltmn.modules.gpu import graphs
from gltmn.modules.gpu.graphs import on_stream
from gltmn.runs.checkpoint import load_checkpoint, save_checkpoint

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")


@pytest.fixture(autouse=True)
def _fused(monkeypatch):
    monkeypatch.setenv("GLTMN_FUSE", "1")


@pytest.mark.parametrize(("value", "fused"), [(None, False), ("", False), ("0", False), ("1", True)])
def test_the_fused_path_is_opt_in(value, fused, monkeypatch):
    monkeypatch.setenv("CC", "cc")
    monkeypatch.setattr(graphs, "find_spec", lambda _: True)
    if value is None:
        monkeypatch.delenv("GLTMN_FUSE")
    else:
        monkeypatch.setenv("GLTMN_FUSE", value)
    assert graphs.can_fuse(torch.device("cuda")) == fused


def on_gpu(batches):
    return [(inputs.cuda(), targets.cuda()) for inputs, targets in batches]


@pytest.mark.skipif(sys.platform != "linux", reason="Triton is for Linux")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_the_kernels_agree_with_the_plain_code(device):
    environment = os.environ | {"TRITON_INTERPRET": str(int(device == "cpu"))}
    command = [sys.executable, ROOT / "tests/triton_checks.py", device]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@needs_gpu
@pytest.mark.parametrize(
    ("model", "changes"),
    [(model, {}) for model in MODEL_NAMES]
    + [("gltmn", {"solver": "adam", "iterations": 2, "layers": 2}), ("poe", {"iterations": 2})]
    + [("gltmn", {"modules": "gru,transformer,ngram,lstm", "stm": 4, "max_modules": 6})],
)
def test_cuda_agrees_with_the_cpu(model, changes):
    batches = patterns(20)
    losses = train(build(model, device="cuda", **changes), on_gpu(batches))
    assert losses == pytest.approx(train(build(model, **changes), batches), abs=5e-3)


@needs_gpu
@pytest.mark.parametrize("model", MODEL_NAMES)
def test_plain_pytorch_on_cuda_agrees_with_the_cpu(model, monkeypatch):
    monkeypatch.delenv("GLTMN_FUSE")
    losses = train(build(model, device="cuda"), on_gpu(patterns(15)))
    assert losses == pytest.approx(train(build(model), patterns(15)), abs=5e-3)


@needs_gpu
@pytest.mark.parametrize("model", ["gltmn", "gltmn+cache", "poe", "lstm"])
@pytest.mark.parametrize("solver", ["adam", "newton"])
def test_a_step_never_waits_for_the_host(model, solver):
    learner, batches = build(model, device="cuda", solver=solver, dropout=0.2, period=10000), on_gpu(patterns(6))
    train(learner, batches[:2])
    assert mixture_of(learner).graphs.recorded
    torch.cuda.set_sync_debug_mode("error")
    try:
        for inputs, targets in batches[2:]:
            learner.predict(inputs)
            learner.learn(targets)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@needs_gpu
@pytest.mark.parametrize("model", ["gltmn+cache", "poe", "independent"])
@pytest.mark.parametrize(("writer", "reader"), [("cuda", "cpu"), ("cpu", "cuda"), ("cuda", "cuda")])
def test_a_checkpoint_goes_on_with_either_device(model, writer, reader, tmp_path):
    batches = {"cpu": patterns(16), "cuda": on_gpu(patterns(16))}
    first, second = (build(model, device=device, dropout=0.2 * (writer == reader)) for device in (writer, reader))
    train(first, batches[writer][:8])
    train(second, batches[reader][:2])
    save_checkpoint(tmp_path / "checkpoint", first.state_dict(), {})
    second.load_state_dict(load_checkpoint(tmp_path / "checkpoint")[0])
    assert train(second, batches[reader][8:]) == pytest.approx(train(first, batches[writer][8:]), abs=5e-3)


@needs_gpu
def test_runs_that_share_a_gpu_do_not_disturb_one_another():
    def losses(model):
        with on_stream(torch.cuda.Stream()):
            return train(build(model, device="cuda", dropout=0.2), on_gpu(patterns(30)))

    models = ["gltmn", "poe", "plastic", "lstm"] * 2
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(losses, models))
    for model, shared in zip(models, together, strict=True):
        assert shared == pytest.approx(losses(model), abs=1e-3)
