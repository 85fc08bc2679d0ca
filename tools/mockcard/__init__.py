"""A mock card under the REAL CuPy wheel (x86-64 Linux). Nothing on disk is changed.

CuPy links cudart statically, so its cuda* functions are redirected in this process's memory.
Kernels (CuPy's, from NVRTC, and the product's) run in ptxsim. cuBLAS, CUB and Thrust are NumPy.
Work is queued and runs only when the host waits, so reuse of a host buffer too early shows.
MOCKCARD_NULL=1 runs no kernels: for host time, launch counts and pool sizes at full size.
"""

import collections
import ctypes as C
import itertools
import mmap
import os
import subprocess
import sys
import traceback
from pathlib import Path

import numpy as np

HERE = Path(os.environ["MOCKCARD_HOME"])
CC, NULL = int(os.environ["MOCKCARD"]), bool(os.environ.get("MOCKCARD_NULL"))
TOTAL = int(float(os.environ.get("MOCKCARD_GB", 15 if CC == 75 else 79)) * 2**30)
OPT_IN = {75: 64, 80: 163, 90: 227}.get(CC, 99) * 1024
P, I, U, Z, L = C.c_void_p, C.c_int, C.c_uint, C.c_size_t, C.c_longlong
libc, cuda, blas = (
    C.CDLL(None),
    C.CDLL(str(HERE / "lib/libcuda.so.1")),
    C.CDLL(str(HERE / "lib/libcublas.so.13")),
)
COUNT, MOCKS, KEEP, ids = collections.Counter(), {}, [], itertools.count(2**41, 16)
device, pinned, queue, capture, graphs, modules, functions, events = {}, {}, [], {}, {}, {}, {}, {}


class state:
    sticky = 0
    done = 0
    used = 0
    peak = 0


def mock(*types, name=None):
    def declare(f):
        def guarded(*a):
            COUNT[name or f.__name__] += 1
            try:
                return f(*[x or 0 for x in a]) or 0
            except Exception:
                traceback.print_exc()
                return 999

        KEEP.append(C.CFUNCTYPE(I, *types)(guarded))
        MOCKS[name or f.__name__] = C.cast(KEEP[-1], P).value
        return f

    return declare


def native(name, *names):
    MOCKS.update(dict.fromkeys(names, C.cast(getattr(cuda, name), P).value))


def jump(at, to):
    libc.mprotect(P(at & ~4095), Z(8192), 7)
    C.memmove(at, b"\x49\xbb" + to.to_bytes(8, "little") + b"\x41\xff\xe3", 13)


def put(at, kind, v):
    kind.from_address(at).value = v


def view(at, n, dtype=np.uint8):
    return np.frombuffer((C.c_char * (n * np.dtype(dtype).itemsize)).from_address(at), dtype)


def inside(table, at, n=1):
    return any(a <= at and at + n <= a + len(b) for a, b in table.items())


def warn(text):
    COUNT["WARNING"] += 1
    print("mockcard:", text, file=sys.stderr)


def enqueue(stream, work):
    if stream in capture:
        capture[stream].append(work)
        return
    if capture:
        warn("work on another stream during a capture: it will not be in the graph")
    queue.append(work)


def flush():
    while queue:
        work, queue[:] = queue[:], []
        for w in work:
            try:
                state.sticky or w()
            except Exception as e:
                warn(f"{type(e).__name__}: {e}")
                state.sticky = 700
    state.done += 1
    return state.sticky


def wait(stream=None):
    for s in [s for s in capture if stream in (None, s)]:
        capture[s].append(None)
        return 900
    return flush()


native(
    "mock_nothing",
    "cudaSetDevice",
    "cudaGetLastError",
    "cudaStreamDestroy",
    "cudaGraphDestroy",
    "cuModuleUnload",
    "cuCtxSetCurrent",
    "cublasDestroy_v2",
    "cublasSetMathMode",
    "cublasSetPointerMode_v2",
    "cudaEventDestroy",
)
native("mock_zero", "cudaGetDevice", "cuCtxGetDevice")
native("mock_context", "cuCtxGetCurrent")
mock(P, name="cudaGetDeviceCount")(lambda p: put(p, I, 1))
mock(P, name="cudaDriverGetVersion")(lambda p: put(p, I, 13000))
mock(P, I, I, name="cudaDeviceGetAttribute")(
    lambda p, a, d: put(
        p, I, {75: CC // 10, 76: CC % 10, 16: 132, 1: 1024, 8: 49152, 10: 32, 97: OPT_IN}.get(a, 0)
    )
)
mock(P, P, name="cudaMemGetInfo")(lambda f, t: put(f, Z, TOTAL - state.used) or put(t, Z, TOTAL))


@mock(P, I)
def cudaGetDeviceProperties(p, d):
    warp, size, memory, major, minor, sms = map(int, (HERE / "lib/prop.txt").read_text().split())
    C.memset(p, 0, size)
    C.memmove(p, b"Mock card", 9)
    put(p + memory, Z, TOTAL)
    put(p + major, I, CC // 10)
    put(p + minor, I, CC % 10)
    put(p + sms, I, 132)
    put(p + warp, I, 32)


def allocate(table, p, n):
    block = np.frombuffer(
        mmap.mmap(-1, max(n, 1), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | 0x4000), np.uint8
    )
    if not NULL and n < 2**24:
        block[:] = 255
    table[block.ctypes.data] = block
    put(p, P, block.ctypes.data)
    return block


@mock(P, Z)
def cudaMalloc(p, n):
    if os.environ.get("MOCKCARD_EXCLUSIVE") and not hasattr(
        state, "lock"
    ):  # compute mode EXCLUSIVE_PROCESS
        import fcntl

        lock = open(HERE / "lib/exclusive.lock", "w")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            state.lock = lock
        except OSError:
            return 46
    if state.used + n > TOTAL:
        return 2
    block = allocate(device, p, n)
    state.used += len(block)
    state.peak = max(state.peak, state.used)
    if not NULL:
        import ptxsim

        ptxsim.register_buffer(block)


@mock(P)
def cudaFree(p):
    if p:
        flush()
        state.used -= len(device.pop(p))


@mock(P, Z, U)
def cudaHostAlloc(p, n, flags):
    allocate(pinned, p, n)


@mock(P)
def cudaFreeHost(p):
    flush()
    pinned.pop(p)


@mock(P, P)
def cudaPointerGetAttributes(out, p):
    C.memset(out, 0, 24)
    put(out, I, 1 if inside(pinned, p) else 2 if inside(device, p) else 0)
    put(out + 8, P, p)


@mock(P, P, Z, I, P)
def cudaMemcpyAsync(to, source, n, kind, stream):
    COUNT[f"copy kind {kind}"] += 1
    if NULL:
        return kind == 2 and C.memset(to, 0, n) and 0
    if not inside(device, source) and not inside(pinned, source):
        source = C.string_at(source, n)
    enqueue(stream, lambda: C.memmove(to, source, n))
    if not inside(device, to) and not inside(pinned, to):
        return wait(stream)


mock(P, P, Z, I, name="cudaMemcpy")(
    lambda to, source, n, kind: cudaMemcpyAsync(to, source, n, kind, 0) or flush()
)


@mock(P, I, Z, P)
def cudaMemsetAsync(p, v, n, stream):
    NULL or enqueue(stream, lambda: C.memset(p, v, n))


mock(P, I, Z, name="cudaMemset")(lambda p, v, n: cudaMemsetAsync(p, v, n, 0))
for _n in [
    "cudaStreamCreate",
    "cudaStreamCreateWithFlags",
    "cudaStreamCreateWithPriority",
    "cudaEventCreate",
    "cudaEventCreateWithFlags",
    "cublasCreate_v2",
]:
    mock(P, name=_n)(lambda p: put(p, P, next(ids)))
mock(name="cudaDeviceSynchronize")(lambda: wait())
mock(P, name="cudaStreamSynchronize")(lambda s: wait(s))
mock(P, P, name="cudaEventRecord")(
    lambda e, s: events.update({e: None if s in capture else state.done})
)
mock(P, name="cudaEventQuery")(
    lambda e: 907 if events[e] is None else 600 if events[e] == state.done and not NULL else 0
)
mock(P, name="cudaEventSynchronize")(lambda e: 907 if events[e] is None else flush())
mock(P, P, name="cudaStreamIsCapturing")(lambda s, p: put(p, I, int(s in capture)))
mock(P, I, name="cudaStreamBeginCapture")(
    lambda s, mode: 401 if s in capture else capture.update({s: []})
)


@mock(P, P)
def cudaStreamEndCapture(s, p):
    if None in (work := capture.pop(s)):
        return 901
    graphs[g := next(ids)] = work
    put(p, P, g)


mock(P, P, name="cudaGraphInstantiate")(lambda p, g: put(p, P, g))
mock(P, name="cudaGraphExecDestroy")(lambda g: graphs.pop(g) and 0)
mock(P, P, name="cudaGraphLaunch")(lambda g, s: queue.extend(graphs[g]))
_TEXT = C.create_string_buffer(b"MOCK_DRIVER_ERROR")
for _n in "cuGetErrorName", "cuGetErrorString":
    mock(I, P, name=_n)(lambda e, p: put(p, P, C.addressof(_TEXT)))


@mock(P, C.c_char_p)
def cuModuleLoad(p, path):
    path = Path(path.decode())
    if path.read_bytes()[:4] != b"\x7fELF":
        return 200
    modules[m := next(ids)] = path.with_suffix(".ptx").read_text()
    put(p, P, m)


@mock(P, C.c_char_p)
def cuModuleLoadData(p, ptx):
    modules[m := next(ids)] = ptx.decode()
    put(p, P, m)


@mock(P, P, C.c_char_p)
def cuModuleGetFunction(p, m, name):
    if f".entry {name.decode()}(" not in modules[m]:
        return 500
    functions[f := next(ids)] = {"ptx": modules[m], "name": name.decode(), "shared": 49152}
    put(p, P, f)


@mock(P, I, I)
def cuFuncSetAttribute(f, attribute, v):
    if attribute == 8 and v > OPT_IN:
        return 1
    if attribute == 8:
        functions[f]["shared"] = v


mock(P, I, P, name="cuFuncGetAttribute")(
    lambda p, a, f: put(p, I, {0: 1024, 8: functions[f]["shared"]}.get(a, 0))
)


@mock(P, U, U, U, U, U, U, U, P, P, P)
def cuLaunchKernel(f, gx, gy, gz, bx, by, bz, shared, stream, params, extra):
    f = functions[f]
    COUNT["kernel " + f["name"]] += 1
    if not (
        0 < gx < 2**31
        and 0 < gy < 65536
        and 0 < gz < 65536
        and 0 < bx * by * bz <= 1024
        and shared <= f["shared"]
    ):
        warn(f"invalid launch of {f['name']}: grid {gx, gy, gz}, shared {shared}")
        return 1
    if NULL:
        return
    from ptxsim import runner

    sizes = [p.size for p in runner._load(f["ptx"]).program(f["name"]).entry.params]
    args = [C.string_at(P.from_address(params + 8 * i).value, n) for i, n in enumerate(sizes)]
    lax = (
        dict(allow_exited_threads=True, check_races=False, check_uninitialised=False)
        if "NumbaEnv" not in f["ptx"]
        else {}
    )
    enqueue(
        stream,
        lambda: runner.launch(
            f["ptx"],
            f["name"],
            (gx, gy, gz),
            (bx, by, bz),
            args,
            shared,
            max_shared_bytes=OPT_IN,
            **lax,
        ),
    )


streams = collections.defaultdict(int)
mock(P, P, name="cublasSetStream_v2")(lambda h, s: streams.update({h: s}))
mock(P, P, Z, name="cublasSetWorkspace_v2")(lambda h, p, n: 7 if p % 256 else 0)
mock(P, P, name="cublasGetMathMode")(lambda h, p: put(p, I, 0))
mock(P, P, name="cublasGetPointerMode_v2")(lambda h, p: put(p, I, 0))


def kind_of(t):
    return (
        {0: np.float32, 1: np.float64, 2: np.float16}[t]
        if t != 14
        else __import__("ml_dtypes").bfloat16
    )


def matrix(p, t, ld, rows, columns, flip):
    h, w = (columns, rows) if flip else (rows, columns)
    size = np.dtype(kind_of(t)).itemsize
    x = np.ndarray(
        (h, w), kind_of(t), view(p, ((w - 1) * ld + h) * size), strides=(size, ld * size)
    )
    return x.T if flip else x


def gemm(h, ta, tb, m, n, k, alpha, A, At, lda, sa, B, Bt, ldb, sb, beta, Cp, Ct, ldc, sc, batch):
    if lda < max(1, k if ta else m) or ldb < max(1, n if tb else k) or ldc < max(1, m):
        return 7
    if At == 14 and CC < 80:
        return 15
    if NULL:
        return
    number, wide = (C.c_double, np.float64) if Ct == 1 else (C.c_float, np.float32)
    alpha, beta, si, so = (
        number.from_address(alpha).value,
        number.from_address(beta).value,
        np.dtype(kind_of(At)).itemsize,
        np.dtype(kind_of(Ct)).itemsize,
    )

    def work():
        with np.errstate(all="ignore"):
            for i in range(batch):
                c = matrix(Cp + i * sc * so, Ct, ldc, m, n, 0)
                r = alpha * (
                    matrix(A + i * sa * si, At, lda, m, k, ta).astype(wide)
                    @ matrix(B + i * sb * si, Bt, ldb, k, n, tb).astype(wide)
                )
                c[...] = r + beta * c.astype(wide) if beta else r

    enqueue(streams[h], work)


for _n in "cublasGemmEx", "cublasSgemmEx":
    mock(P, I, I, I, I, I, P, P, I, I, P, I, I, P, P, I, I, name=_n)(
        lambda *a: gemm(*a[:10], 0, *a[10:13], 0, *a[13:], 0, 1)
    )
mock(
    P, I, I, I, I, I, P, P, I, I, L, P, I, I, L, P, P, I, I, L, I, name="cublasGemmStridedBatchedEx"
)(gemm)


def batched(t):
    def call(h, ta, tb, m, n, k, alpha, As, lda, Bs, ldb, beta, Cs, ldc, batch):
        flush()  # the addresses are on the card. CuPy refuses this call during a capture anyway.
        for a, b, c in zip(*(view(x, batch, "u8").tolist() for x in (As, Bs, Cs))):
            gemm(h, ta, tb, m, n, k, alpha, a, t, lda, 0, b, t, ldb, 0, beta, c, t, ldc, 0, 1)

    return call


for _t, _n in enumerate("SD"):
    mock(P, I, I, I, I, I, P, P, I, P, I, P, P, I, I, name=f"cublas{_n}gemmBatched")(batched(_t))
mock(P, I, I, I, I, I, P, P, I, P, I, P, P, I, name="cublasDgemm_v2")(
    lambda h, ta, tb, m, n, k, al, A, lda, B, ldb, be, Cp, ldc: gemm(
        h, ta, tb, m, n, k, al, A, 1, lda, 0, B, 1, ldb, 0, be, Cp, 1, ldc, 0, 1
    )
)

TYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16", "?"]
OPS = {
    0: np.sum,
    1: np.min,
    2: np.max,
    3: np.argmin,
    4: np.argmax,
    5: np.cumsum,
    6: np.cumprod,
    7: np.prod,
}


def later(stream, work):
    NULL or enqueue(stream, work)


@mock(P, P, P, P, I, P, I, I, name="_Z17cub_device_reducePvRmS_S_iP11CUstream_stii")
def _(ws, size, x, y, n, s, op, t):
    later(
        s,
        lambda: view(y, 1, "i4" if op in (3, 4) else TYPES[t]).fill(OPS[op](view(x, n, TYPES[t]))),
    )


@mock(P, P, P, P, I, I, P, I, I, name="_Z27cub_device_segmented_reducePvRmS_S_iiP11CUstream_stii")
def _(ws, size, x, y, n, w, s, op, t):
    later(
        s,
        lambda: np.copyto(
            view(y, n, TYPES[t]), OPS[op](view(x, n * w, TYPES[t]).reshape(n, w), 1), "unsafe"
        ),
    )


@mock(P, P, P, P, I, P, I, I, name="_Z15cub_device_scanPvRmS_S_iP11CUstream_stii")
def _(ws, size, x, y, n, s, op, t):
    later(s, lambda: np.copyto(view(y, n, TYPES[t]), OPS[op](view(x, n, TYPES[t])), "unsafe"))


for _n in [
    "_Z34cub_device_scan_get_workspace_sizePvS_iP11CUstream_stii",
    "_Z36cub_device_reduce_get_workspace_sizePvS_iP11CUstream_stii",
    "_Z46cub_device_segmented_reduce_get_workspace_sizePvS_iiP11CUstream_stii",
]:
    mock(name=_n)(lambda: 256)


@mock(I, P, P, P, P, P, name="_Z14thrust_argsortiPmPvS0_RKSt6vectorIlSaIlEElS0_")
def _(t, out, x, keys, vector, s):
    a, b = view(vector, 2, "u8").tolist()
    shape = view(a, (b - a) // 8, "i8").tolist()
    n = int(np.prod(shape))
    later(
        s,
        lambda: np.copyto(
            view(out, n, "i8"),
            np.argsort(view(x, n, TYPES[t]).reshape(shape), -1, kind="stable").ravel(),
        ),
    )


if os.environ.get("MOCKCARD_NULL") == "fast":  # no Python under a launch, for timing the host
    native(
        "mock_count",
        "cuLaunchKernel",
        "cublasGemmEx",
        "cudaMemsetAsync",
        "cublasGemmStridedBatchedEx",
    )
    native(
        "mock_nothing",
        "cublasSetStream_v2",
        "cublasSetWorkspace_v2",
        "cudaEventRecord",
        "cudaEventQuery",
    )
for _name, _to in MOCKS.items():
    for _lib in cuda, blas:
        if (
            _name.startswith(("cublas", "cu"))
            and not _name.startswith("cuda")
            and hasattr(_lib, _name)
        ):
            jump(C.cast(getattr(_lib, _name), P).value, _to)


def attach(which, path):
    listing = HERE / "lib" / f"{which}.{os.stat(path).st_size}.nm"
    if not listing.exists():
        lines = subprocess.run(["nm", path], capture_output=True, text=True).stdout.splitlines()
        listing.write_text("\n".join(l for l in lines if l.split()[-1] in MOCKS or "PyInit_" in l))
    symbols = {
        l.split()[2]: int(l.split()[0], 16)
        for l in listing.read_text().splitlines()
        if len(l.split()) == 3
    }
    base = C.cast(getattr(C.CDLL(path), f"PyInit_{which}"), P).value - symbols[f"PyInit_{which}"]
    for name, offset in symbols.items():
        if name in MOCKS and (which == "runtime") == name.startswith("cuda"):
            jump(base + offset, MOCKS[name])
    if which == "runtime":  # Python callbacks must not be called while Python shuts down
        import atexit

        atexit.register(
            lambda: [
                jump(base + o, MOCKS["cudaSetDevice"]) for n, o in symbols.items() if n in MOCKS
            ]
        )
