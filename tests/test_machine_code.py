"""The products' sums stay in registers, with AVX2 and with AVX-512.

A tile whose sums are in memory gives the right result twenty times more slowly, so this reads the code and not the
clock. Numba takes its processor from the environment, so this file is also the program that compiles for one. It runs
nothing that it compiles.
"""

import json
import os
import platform
import re
import subprocess
import sys

import pytest

# The features, the kind of register, and the rows of each tile of several rows. A row is two registers.
PROCESSORS = {
    "haswell": ("+avx2,+fma", "ymm", (5, 2)),
    "icelake-server": ("+avx2,+fma,+avx512f,+avx512vl,+avx512dq,+avx512bw", "zmm", (10, 5)),
}
TILED = ["multiply", "LSTM forward", "LSTM backward"]


def assembly():
    from gltmn.kernels import lstm, multiply
    from gltmn.kernels.simd import Matrix, kernel, zeros

    tile = multiply._tile

    @kernel
    def too_tall(out: Matrix, a: Matrix, panel: Matrix) -> None:
        tile(out, a, panel, 0, 0, 0, False, zeros(17))

    kernels = zip([*TILED, "too tall"], [multiply._multiply, lstm._forward, lstm._backward, too_tall], strict=True)
    return {name: "".join(one.build().inspect_asm().values()) for name, one in kernels}


def tiles(code, register):
    """For each inner loop that multiplies and adds: how many registers it sums in, and whether it stores one."""
    found = set()
    for label, block in re.findall(r"(?ms)^(\.?LBB\w+):(.*?)(?=^\.?LBB|\Z)", code):
        loop = re.match(rf"(?s).*?\bj\w+\s+{re.escape(label)}\b", block)
        if loop and (sums := set(re.findall(rf"(?m)vfmadd\w+ps\s.*%({register}\d+)$", loop[0]))):
            found.add((len(sums), bool(re.search(r"vmov\w+\s+%[xyz]mm\d+, [^%\n]*\(", loop[0]))))
    return found


@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="Numba compiles for its own family")
@pytest.mark.parametrize("processor", PROCESSORS)
def test_each_sum_of_a_tile_has_a_register_and_a_fused_multiply_add(processor, tmp_path):
    features, register, heights = PROCESSORS[processor]
    settings = {"CPU_NAME": processor, "CPU_FEATURES": features, "CACHE_DIR": str(tmp_path), "DISABLE_JIT": "0"}
    environment = os.environ | {f"NUMBA_{name}": value for name, value in settings.items()}
    code = json.loads(subprocess.check_output([sys.executable, __file__], env=environment))
    for name in TILED:
        found = tiles(code[name], register)
        assert {(2 * rows, False) for rows in heights} <= found, name
        assert not any(in_memory for _, in_memory in found), name
    assert any(in_memory for _, in_memory in tiles(code["too tall"], register))  # so the fault would be seen


if __name__ == "__main__":
    print(json.dumps(assembly()))
