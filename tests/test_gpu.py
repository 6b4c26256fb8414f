"""The CUDA path. These tests need a GPU."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from learners import MODEL_NAMES, build, patterns, train

from gltmn.runs.checkpoint import load_checkpoint, save_checkpoint

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")


def on_gpu(batches):
    return [(inputs.cuda(), targets.cuda()) for inputs, targets in batches]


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
        with torch.cuda.stream(torch.cuda.Stream()):
            return train(build(model, device="cuda", dropout=0.2), on_gpu(patterns(30)))

    models = ["gltmn", "poe", "plastic", "lstm"] * 2
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(losses, models))
    for model, shared in zip(models, together, strict=True):
        assert shared == pytest.approx(losses(model), abs=1e-3)
