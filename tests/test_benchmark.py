"""The benchmark times what it says that it does. No test here looks at a time."""

import pytest
import torch
from helpers import TINY, made_up_text

from gltmn.bench.benchmark import benchmark, peak_memory
from gltmn.bench.scale import whole_run
from gltmn.errors import InputError
from gltmn.experiment import Config
from gltmn.experts.bank import Bank
from gltmn.experts.compiled_bank import CompiledBank


def test_the_reference_is_the_full_grown_model_on_the_plain_path(texts, monkeypatch):
    ran = set()
    for kind in (Bank, CompiledBank):

        def advance(bank, advance=kind.advance):
            ran.add((type(bank), len(bank)))
            advance(bank)

        monkeypatch.setattr(kind, "advance", advance)
    measured = benchmark(Config(**TINY, corpus=texts, models="gltmn"), batches=4)
    assert ran == {(Bank, 4), (CompiledBank, 4)} and len(measured.tuned) == len(measured.reference) == 4
    with pytest.raises(InputError, match="at least 2"):
        benchmark(Config(**TINY, corpus=texts), batches=1)


def test_a_whole_run_is_measured_and_leaves_nothing(tmp_path):
    documents = made_up_text("abc", 0, lines=40).splitlines()
    figures = whole_run(Config(corpus=documents, models="ngram,gltmn-hybrid", device="cpu"))
    tokens = sum(len(document) + 1 for document in documents)
    assert figures["folder, bytes a token"] * tokens == pytest.approx(1e6 * figures["folder, MB"], rel=0.01)
    assert 0 < figures["bits_per_byte"] < 8 and not list(tmp_path.iterdir())


def test_peak_memory_is_in_bytes():
    held = torch.ones(25_000_000)
    assert held.nbytes < peak_memory(held.device) < 1000 * held.nbytes
