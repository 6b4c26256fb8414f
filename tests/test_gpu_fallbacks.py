"""What happens when a GPU fails. The GPU here is a mock."""

import itertools
import subprocess
import sys
from functools import cache

import pytest
import torch
from helpers import TINY, flags

from gltmn import cost
from gltmn.bench import check
from gltmn.cli import main
from gltmn.errors import InputError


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


def test_the_check_names_a_model_that_differs_or_fails(monkeypatch, capsys):
    train, calls = check._train, itertools.count()

    def faulty(config, batches):
        if (call := next(calls)) == 4:
            raise RuntimeError("CUDA error: an illegal memory access")
        losses, milliseconds = train(config, batches)
        return [loss + 0.02 * (call == 5) for loss in losses], milliseconds

    monkeypatch.setattr(check, "model_names", lambda: ["independent"])
    monkeypatch.setattr(check, "_train", faulty)
    assert main(["benchmark", "--check", *flags(**TINY, batches=2, weight_steps=2)]) == 1
    said = capsys.readouterr().err
    assert "plain independent: agrees" in said and "plain gltmn+cache: RuntimeError: CUDA error" in said
    assert "plain gltmn, paper: differs" in said and "2 of 3 checks failed" in said


def test_the_check_needs_only_the_packages_that_the_docs_name():
    absent = "pyarrow ijson dask cloudpickle psutil wordfreq requests scipy sklearn matplotlib plotly yaml IPython"
    script = f"""
import sys
sys.modules.update(dict.fromkeys({absent.split()}))
from gltmn.bench import check
from gltmn.cli import main
check.model_names = lambda: ["gltmn-hybrid"]
sys.exit(main(sys.argv[1:]))
"""
    arguments = ["benchmark", "--check", *flags(**TINY, batches=2, weight_steps=2)]
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert done.returncode == 0 and "plain gltmn-hybrid: agrees" in done.stderr, done.stderr
