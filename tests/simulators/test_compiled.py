"""NVIDIA's own libraries, whose PTX is known to be right on hardware, give NumPy's answers."""

import importlib.util
import math
import shutil
import subprocess
from pathlib import Path

import numpy as np
import ptxsim
import pytest

from tests.simulators.support import compiled, normal

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cute_ptx(tmp_path_factory):
    """NVRTC cannot compile these headers."""
    cutlass = importlib.util.find_spec("cutlass_library")
    if not (cutlass and shutil.which("nvcc")):
        pytest.skip("needs nvcc, and `pip install --no-deps nvidia-cutlass`")
    headers, ptx = (
        Path(cutlass.origin).parent / "source/include",
        tmp_path_factory.mktemp("cute") / "ptx",
    )
    options = "-ptx", "-arch=sm_90", "-std=c++17", "-w", f"-I{headers}", "-o", ptx
    subprocess.run(["nvcc", *options, Path(__file__).with_name("cute.cu")], check=True)
    return ptx.read_text()


@pytest.mark.parametrize(
    "entry",
    ["f16_k8", "f16_k16", "bf16_k8", "bf16_k16", "tf32_k4", "tf32_k8", "half_k8", "half_k16"],
)
def test_tensor_core_layouts_are_those_of_cute(cute_ptx, entry):
    """Our kernels and the simulator could misread the manual alike. CuTe is a third reading."""
    kind, depth = entry.split("_k")
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    dtype = {"bf16": bfloat16, "tf32": np.float32}.get(kind, np.float16)
    a, b = (normal((rows, int(depth)), np.float16, seed=rows).astype(dtype) for rows in (16, 8))
    c = normal((16, 8), np.float16 if kind == "half" else np.float32)
    want = c + a.astype(np.float64) @ b.astype(np.float64).T
    assert ptxsim.launch(cute_ptx, entry, 1, 32, [a, b, c]).mma_flops == 2 * 16 * 8 * int(depth)
    assert abs(c - want).max() <= abs(want).max() * np.finfo(c.dtype).eps / 2


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_maths_library(dtype):
    x, out = 3 * normal(256, dtype), np.zeros((12, 256), dtype)
    ptxsim.launch(compiled("library.cu"), f"maths_{dtype}", 1, 256, [x, out])
    x = x.astype(np.float64)
    p = np.abs(x)
    expected = [
        np.exp(x),
        np.log(p),
        np.sin(x * 2**20),
        np.cos(x),
        np.tanh(x),
        [*map(math.erf, x)],
        p**1.5,
    ]
    expected = np.array(
        [*expected, p**-0.5, np.arctan(x), np.fmod(x, 0.75), np.cbrt(x), np.log1p(p)]
    )
    ulps = np.abs(out - expected) / np.spacing(np.abs(expected).astype(dtype))
    assert ulps.max() <= 4


@pytest.mark.parametrize("reverse", [False, True])
def test_cub(reverse):
    keys = np.random.default_rng(0).integers(-(10**6), 10**6, 512, np.int32)
    expected, scan, total = np.sort(keys), np.zeros(128, np.int32), np.zeros(1, np.int32)
    ptxsim.launch(
        compiled("library.cu"), "sort_scan_reduce", 1, 128, [keys, scan, total], reverse=reverse
    )
    assert (
        (keys == expected).all()
        and (scan == expected[::4].cumsum()).all()
        and total[0] == expected.sum()
    )


def test_collectives_and_bit_operations():
    v, out = (
        np.random.default_rng(0).integers(0, 2**32, 64, np.uint32),
        np.zeros((13, 64), np.uint32),
    )
    ptxsim.launch(compiled("library.cu"), "collectives", 1, 64, [v, out])
    for t, own in enumerate(v.tolist()):
        warp, text = v[t // 32 * 32 :][:32].tolist(), f"{own:032b}"
        assert out[:, t].tolist() == [
            *(
                v[t // 8 * 8 + 3],
                v[t - 2 if t % 16 >= 2 else t],
                v[t + 5 if t % 32 < 27 else t],
                v[t ^ 9],
            ),
            sum((x & 1) << lane for lane, x in enumerate(warp)),
            sum((x % 4 == own % 4) << lane for lane, x in enumerate(warp)),
            *(max(warp), (v & 1).sum(), text.count("1"), text.index("1"), int(text[::-1], 2)),
            *(v[t].byteswap(), [3, -1, 4, -1][own % 4] % 2**32),
        ]


def test_atomics():
    ints, floats, halves, brain = (
        np.zeros(6, "i4"),
        np.zeros(5, "f4"),
        np.zeros(2, "f2"),
        np.zeros(1, "u2"),
    )
    ptxsim.launch(compiled("library.cu"), "atomics", 1, 64, [ints, floats, halves, brain])
    assert ints.tolist() == [2016, -63, 63, 3, 4, 128]
    assert (floats.tolist(), halves.tolist(), brain[0]) == (
        [64, 128, 192, 2016, 16],
        [64, -128],
        0x4200,
    )
