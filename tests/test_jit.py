"""The cache of compiled loops never gives other code than the source's, and never stops a run."""

import errno
import importlib
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest
from numba.core import codegen
from numba.core.caching import IndexDataCacheFile

from gltmn.kernels import jit, simd

CALLEE = "from gltmn.kernels.jit import compiled\n@compiled\ndef inner():\n    return {}\n"
CALLER = "from callee import compiled, inner\n@compiled\ndef outer():\n    return inner()\n"


@pytest.fixture
def start(tmp_path, monkeypatch):
    """As a new process would, call a loop that returns `value` from a loop in another file. Was it in the cache?"""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "caller.py").write_text(CALLER)

    def start(value):
        (tmp_path / "callee.py").write_text(CALLEE.format(value))
        jit._stamp.cache_clear()
        importlib.invalidate_caches()
        outer = importlib.import_module("caller").outer
        result = outer(), bool(outer.stats.cache_hits)
        del sys.modules["caller"], sys.modules["callee"]
        return result

    return start


def test_an_edit_to_a_loop_reaches_its_callers_in_other_files(start):
    assert [start(1), start(1), start(2)] == [(1, False), (1, True), (2, False)]


@pytest.mark.parametrize("refused", ["_save_index", "_save_data"])
def test_a_cache_over_its_quota_only_costs_time(refused, start, monkeypatch):
    def over_quota(*_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    start(1)
    monkeypatch.setattr(IndexDataCacheFile, refused, over_quota)
    assert [start(2), start(2)] == [(2, False), (2, False)]  # the code for 1 is still on the disk


@pytest.mark.parametrize("features", ["", "+avx2,+fma", "+avx512f"])  # NUMBA_CPU_NAME=generic sets the first
def test_machines_that_share_a_cache_agree_on_the_lanes(features, monkeypatch):
    def lanes(host, configured):
        monkeypatch.setattr(codegen, "get_host_cpu_features", lambda: host)
        monkeypatch.setattr(numba.config, "CPU_FEATURES", configured)
        return simd._lanes()

    assert lanes("+avx2,+avx512f", features) == lanes("+avx2,-avx512f", features) == lanes(features, None)


def test_several_threads_can_make_a_kernels_first_call(monkeypatch):
    monkeypatch.setattr(jit._Cache, "load_overload", lambda *_: None)

    @simd.kernel
    def double(number: int) -> int:
        return 2 * number

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(double, range(4))) == [0, 2, 4, 6]
