"""What happens when a GPU fails. The GPU here is a mock."""

from dataclasses import replace
from functools import cache

import pytest
import torch
from helpers import TINY, flags

from gltmn.bench import check
from gltmn.cli import main
from gltmn.errors import InputError
from gltmn.models import cost


@pytest.fixture(autouse=True)
def _probe_afresh(monkeypatch):
    for module, name in ((cost, "_fault"), (cost, "_automatic")):
        monkeypatch.setattr(module, name, cache(getattr(module, name).__wrapped__))


def test_a_gpu_that_this_torch_has_no_kernels_for(monkeypatch, capsys):
    def ones(*_, device):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore advice.")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", ones)
    assert [cost.pick_device("auto").type for _ in range(2)] == ["cpu", "cpu"]
    (line,) = capsys.readouterr().err.splitlines()
    assert "no kernel image" in line and line.endswith("Using the CPU.")
    with pytest.raises(InputError, match="no kernel image"):
        cost.pick_device("cuda:0")


@pytest.mark.parametrize(("device", "cause"), [("auto", "no GPU"), ("cpu", "device is 'cpu'"), ("cuda", "0 CUDA GPUs")])
def test_the_check_fails_without_a_gpu(device, cause, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert main(["benchmark", "--check", "--device", device]) != 0
    said = capsys.readouterr()
    assert cause in said.err and "agrees" not in said.out + said.err


def test_the_check_names_a_model_that_differs_or_fails(monkeypatch, capsys):
    train = check._train

    def faulty(config, batches):
        on_gpu = config.device == "cuda"
        if on_gpu and config.choices[0].label == "gltmn+cache":
            raise RuntimeError("CUDA error: an illegal memory access")
        losses, milliseconds = train(replace(config, device="cpu"), 2)
        return [loss + 0.02 * (on_gpu and config.preset == "paper") for loss in losses], milliseconds

    monkeypatch.setattr(check, "pick_device", torch.device)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "a mock")
    monkeypatch.setattr(check, "model_names", lambda: ["independent"])
    monkeypatch.setattr(check, "_train", faulty)
    assert main(["benchmark", "--check", *flags(**TINY | {"device": "cuda"}, weight_steps=2)]) == 1
    said = capsys.readouterr().err
    assert "independent: agrees" in said and "gltmn+cache: RuntimeError: CUDA error" in said
    assert "gltmn, paper: differs" in said and "2 of 3 checks failed" in said
