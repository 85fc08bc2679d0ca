"""Builds the libraries that stand where the driver and cuBLAS would, and prints their folder.

`run` starts this with the interpreter that has CuPy. It needs gcc and nm.
"""

import fcntl
import hashlib
import importlib.util
import json
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

HERE = Path(__file__).parent
# The modules of CuPy that have NVIDIA's code linked into them.
EXTENSIONS = {
    "runtime": "cupy_backends/cuda/api",
    "cub": "cupy/cuda",
    "thrust": "cupy/cuda",
}
DRIVER = """cuCtxGetCurrent cuCtxGetDevice cuCtxSetCurrent cuFuncGetAttribute cuFuncSetAttribute
    cuGetErrorName cuGetErrorString cuLaunchKernel cuModuleGetFunction cuModuleLoad cuModuleLoadData
    cuModuleUnload cuStreamGetCtx"""
CUBLAS = """cublasCreate_v2 cublasDestroy_v2 cublasDgemmBatched cublasDgemm_v2 cublasGemmEx
    cublasGemmStridedBatchedEx cublasGetMathMode cublasGetPointerMode_v2 cublasGetVersion_v2
    cublasSetMathMode cublasSetPointerMode_v2 cublasSetStream_v2 cublasSetWorkspace_v2
    cublasSgemmBatched cublasSgemmEx cublasSgemm_v2"""


def _output(*command: str | Path, source: str = "") -> str:
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"mockcard: {command[0]} failed:\n{done.stderr}")
    return done.stdout


def _shells(names: Iterable[str]) -> str:
    """Functions that only say that they are not mocked. `hooks.py` redirects those that are."""
    body = 'fputs("mockcard: {} is not mocked\\n", stderr); return 801;'
    functions = (f"int {name}(void) {{ {body.format(name)} }}\n" for name in sorted(names))
    return "#include <stdio.h>\n" + "".join(functions)


def _library(path: Path, source: str, *flags: str) -> None:
    options = "-shared", "-fPIC", "-falign-functions=16", f"-Wl,-soname,{path.name}"
    _output("gcc", *options, *flags, "-o", path, "-xc", "-", source=source)


def _symbols(extension: Path) -> dict[str, int]:
    """The offset of each function that we may redirect, and of one whose address can be found."""
    found = re.findall(r"^(\w+) [tT] (\w+)$", _output("nm", extension), re.MULTILINE)
    wanted = re.compile(r"PyInit_|cuda[A-Z]|_Z\d+(cub_device|thrust)_")
    return {name: int(offset, 16) for offset, name in found if wanted.match(name)}


def build(site: Path, major: str, folder: Path) -> None:
    headers = site / "nvidia" / ("cuda_runtime" if major == "12" else f"cu{major}") / "include"
    if not (headers / "driver_types.h").exists():
        sys.exit(f'mockcard: the CUDA headers are missing. Run `pip install ".[cuda{major}]"`.')

    # The headers want this file from nvcc's package, for macros that mean nothing on the host.
    (folder / "crt").mkdir()
    (folder / "crt/host_defines.h").write_text(
        "#define __device_builtin__\n#define __host__\n#define __device__\n#define CUDARTAPI\n"
        "#define __align__(n) __attribute__((aligned(n)))\n#define __builtin_align__ __align__\n"
    )
    driver = (HERE / "native.c").read_text() + _shells(DRIVER.split())
    _library(folder / "libcuda.so.1", driver, f"-I{folder}", f"-I{headers}")

    versions = folder / "versions"
    versions.write_text(f"libcublas.so.{major} {{ global: *; }};")
    (cublas,) = site.glob("cupy_backends/cuda/libs/cublas.*.so")
    names = {*CUBLAS.split(), *re.findall(r"(cublas\w+)@", _output("nm", "-D", "-u", cublas))}
    _library(folder / f"libcublas.so.{major}", _shells(names), f"-Wl,--version-script={versions}")
    _library(folder / f"libcublasLt.so.{major}", "")

    for name, package in EXTENSIONS.items():
        (extension,) = site.glob(f"{package}/{name}.*.so")
        (folder / f"{name}.json").write_text(json.dumps(_symbols(extension)))


def main(home: Path) -> Path:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        sys.exit("mockcard: it runs only on x86-64 Linux.")
    if not (cupy := importlib.util.find_spec("cupy")):
        sys.exit(f'mockcard: {sys.executable} has no CuPy. Run `pip install ".[cuda13]"`.')
    if not (shutil.which("gcc") and shutil.which("nm")):
        sys.exit("mockcard: it needs gcc and nm.")
    site = Path(cupy.origin).parents[1]
    wheels = sorted(path.name for path in site.glob("cupy*.dist-info"))
    if not (cuda := re.fullmatch(r"cupy_cuda(12|13)x-14\.\S+", " ".join(wheels))):
        sys.exit(f"mockcard: it needs one wheel of CuPy 14, for CUDA 12 or 13, not {wheels}.")
    key = repr((wheels, sys.version, [(HERE / f).read_text() for f in ("build.py", "native.c")]))
    folder = home / f"lib-{hashlib.sha256(key.encode()).hexdigest()[:16]}"

    home.mkdir(parents=True, exist_ok=True)
    with (home / "build.lock").open("w") as lock:  # several processes may start at once
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=home) as scratch:
                (unfinished := Path(scratch, "lib")).mkdir()
                build(site, cuda[1], unfinished)
                unfinished.rename(folder)
    return folder


if __name__ == "__main__":
    print(main(Path(sys.argv[1])))
