"""Hand-written PTX, and PTX from CUDA C."""

import functools
from pathlib import Path

import numpy as np
import pytest


def kernel(body: str, declarations: str = "") -> str:
    """A kernel whose one parameter is in %out. %t is the thread, and %own is %out + 4 * %t."""
    return f""".version 8.0
.target sm_90
.address_size 64
{declarations}
.visible .entry k(.param .u64 p) {{
.reg .pred %p<4>; .reg .b16 %h<4>; .reg .b32 %r<12>, %t, %s, %mine; .reg .b64 %rd<6>, %out, %own;
.shared .align 16 .b8 tile[1024];
ld.param.u64 %out, [p]; mov.u32 %t, %tid.x; mad.wide.u32 %own, %t, 4, %out;
mov.u32 %s, tile; mad.lo.u32 %mine, %t, 4, %s;
{body}
ret;
}}"""


@functools.cache
def compiled(name):
    """The PTX of a CUDA C file in this folder."""
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    from cuda.pathfinder import find_nvidia_header_directory

    folders = map(find_nvidia_header_directory, ("cccl", "cudart"))
    options = [b"-arch=compute_90", *(f"-I{x}".encode() for x in folders)]
    source = Path(__file__).with_name(name).read_bytes()
    _, program = nvrtc.nvrtcCreateProgram(source, name.encode(), 0, [], [])
    (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    kind = "ProgramLog" if failed else "PTX"
    text = bytearray(getattr(nvrtc, f"nvrtcGet{kind}Size")(program)[1])
    getattr(nvrtc, f"nvrtcGet{kind}")(program, text)
    assert not failed, text.decode()
    return text.decode().rstrip("\0")


def normal(shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)
