"""The emulator runs a reader's kernels, counts their traffic, and names their mistakes."""

import subprocess
import sys

import numpy as np
import pytest
from minitransformer_kernels import emulator
from minitransformer_kernels.emulator import cuda

WARP = 0xFFFFFFFF


@cuda.jit
def double(x, y):
    i = cuda.grid(1)
    if i < x.size:
        y[i] = 2 * x[i]


@cuda.jit
def reverse(x, barriers):
    tile, i = cuda.shared.array(4, np.float32), cuda.threadIdx.x
    tile[i] = x[cuda.grid(1)]
    if barriers > 0:
        cuda.syncthreads()
    x[cuda.grid(1)] = tile[3 - i]
    if barriers > 1:
        cuda.syncthreads()
    tile[i] = 0


def test_traffic_is_counted_by_launch_and_in_total():
    x, y = np.arange(5.0), np.zeros(5)
    with emulator.counting() as total:
        traffic = double[2, 4](x, y)
        double[1, 2](y, x)
    assert y.tolist() == [0, 2, 4, 6, 8]
    assert (traffic.reads_of, traffic.writes_of) == ({"x": 5}, {"y": 5})
    assert str(total) == "7 reads and 7 writes of global memory"


def test_two_dimensional_grid():
    @cuda.jit
    def label(out):
        column, row = cuda.grid(2)
        out[row, column] = row * cuda.gridsize(2)[0] + column

    out = np.zeros((6, 4))
    label[(2, 2), (2, 3)](out)
    np.testing.assert_array_equal(out, np.arange(24).reshape(6, 4))


def test_each_block_has_its_own_shared_memory_and_it_is_not_counted():
    x = np.arange(8.0)
    traffic = reverse[2, 4](x, 2)
    assert x.tolist() == [3, 2, 1, 0, 7, 6, 5, 4]
    assert (traffic.reads, traffic.writes) == (8, 8)


def test_shuffles_stay_within_a_warp():
    @cuda.jit
    def shuffle(out):
        i = cuda.threadIdx.x
        out[0, i] = cuda.shfl_xor_sync(WARP, i, 5)
        out[1, i] = cuda.shfl_down_sync(WARP, i, 2)
        out[2, i] = cuda.shfl_sync(WARP, i, 3)

    out, i = np.zeros((3, 64)), np.arange(64)
    shuffle[1, 64](out)
    np.testing.assert_array_equal(out, [i ^ 5, np.where(i % 32 < 30, i + 2, i), i // 32 * 32 + 3])


def _sort_lanes(value):
    return emulator.warp_wide(sorted, value)


def test_a_warp_wide_instruction_sees_all_its_lanes_and_no_others():
    @cuda.jit
    def sort(x):
        x[cuda.threadIdx.x] = _sort_lanes(x[cuda.threadIdx.x])

    x = np.arange(64)[::-1].copy()
    sort[1, 64](x)
    assert x.tolist() == [*range(32, 64), *range(32)]


def test_dynamic_shared_memory_has_the_size_given_at_launch():
    @cuda.jit
    def poke(i):
        cuda.shared.array(0, np.float32, alignment=16)[i] = 1

    poke[1, 1, 0, 32](7)
    with pytest.raises(emulator.OutOfBoundsError, match=r"outside shape \(8,\)"):
        poke[1, 1, 0, 32](8)


@cuda.jit
def swap_in_background(x, steps):
    tile, i = cuda.shared.array(2, np.float32), cuda.threadIdx.x
    tile[i] = -1  # must not be taken for the copy
    tile.write_later(i, x[i])
    for step in steps:
        step()
    x[i] = tile[1 - i]


def test_a_background_copy_needs_a_wait_and_then_a_barrier():
    x, wait, barrier = np.array([3.0, 4.0]), emulator.finish_copies, cuda.syncthreads
    swap_in_background[1, 2](x, [wait, barrier])
    assert x.tolist() == [4, 3]
    for steps in ([barrier], [wait], [barrier, wait]):
        with pytest.raises(emulator.UninitialisedError):
            swap_in_background[1, 2](x, steps)


def test_atomic_additions_do_not_race():
    @cuda.jit
    def count(out):
        total = cuda.shared.array(1, np.int32)
        if cuda.threadIdx.x == 0:
            total[0] = 0
        cuda.syncthreads()
        cuda.atomic.add(total, 0, 1)
        cuda.syncthreads()
        if cuda.threadIdx.x == 0:
            cuda.atomic.add(out, 0, total[0])

    out = np.zeros(1)
    count[3, 5](out)
    assert out[0] == 15


def test_missing_barriers():
    with pytest.raises(emulator.UninitialisedError, match=r"shared\[3\] was read before"):
        reverse[1, 4](np.zeros(4), 0)
    with pytest.raises(emulator.RaceError, match=r"no cuda.syncthreads\(\) since thread"):
        reverse[1, 4](np.zeros(4), 1)


def test_writing_what_another_thread_has_read_is_a_race():
    @cuda.jit
    def overwrite():
        tile, i = cuda.shared.array(2, np.float32), cuda.threadIdx.x
        tile[i] = 1
        cuda.syncthreads()
        tile[i] = tile[1]

    with pytest.raises(emulator.RaceError, match=r"shared\[1\] was written.*thread \(0, 0, 0\)"):
        overwrite[1, 2]()


def test_out_of_bounds_names_kernel_block_thread_and_array():
    message = r"In double, block \(1, 0, 0\): y\[5\] is outside shape \(5,\) \(thread \(1, 0, 0\)\)"
    with pytest.raises(emulator.OutOfBoundsError, match=message):
        double[2, 4](np.zeros(8), np.zeros(5))


@pytest.mark.parametrize(
    ("index", "complaint"),
    [((0, -1), "outside"), ((0, 3), "outside"), (0, "needs 2 integer"), ((0, 1.0), "needs 2")],
)
def test_bad_indices(index, complaint):
    with pytest.raises(emulator.KernelError, match=complaint):
        emulator.launch(lambda x: x[index], 1, 1, np.zeros((2, 3)))


def _some_leave():
    if cuda.threadIdx.x < 40:
        cuda.syncthreads()


def _two_barriers():
    if cuda.threadIdx.x % 2:
        cuda.syncthreads()
    else:
        cuda.syncthreads()


def _half_shuffle():
    if cuda.threadIdx.x < 16:
        cuda.shfl_xor_sync(WARP, 1, 1)


def _half_sort():
    if cuda.threadIdx.x < 16:
        _sort_lanes(1)


@pytest.mark.parametrize(
    ("kernel", "threads", "complaint"),
    [
        (_some_leave, 64, r"syncthreads\(\) on line \d+, but thread \(40, 0, 0\) has finished"),
        (_two_barriers, 2, r"line \d+, but thread \(1, 0, 0\) waits at cuda.syncthreads"),
        (_half_shuffle, 32, "Every thread of the warp"),
        (_half_shuffle, 16, "this warp has 16"),
        (_half_sort, 32, r"waits at _sort_lanes on line \d+, but thread \(16, 0, 0\) has finished"),
    ],
)
def test_barrier_misuse(kernel, threads, complaint):
    with pytest.raises(emulator.BarrierError, match=complaint):
        emulator.launch(kernel, 1, threads)


def test_bad_launches():
    x = np.zeros(1)
    with pytest.raises(emulator.KernelError, match="1 to 1024 threads"):
        double[1, (64, 32)](x, x)
    with pytest.raises(emulator.KernelError, match=r"double\[blocks, threads\]"):
        double(x, x)


def test_our_kernels_run_with_no_cuda_package_and_no_minitransformer():
    code = """
import sys
sys.modules.update(dict.fromkeys(["numba", "cuda", "cupy", "minitransformer"]))
import numpy as np
from minitransformer_kernels.cuda import TWINS
print(TWINS["LayerNorm"]().forward(*np.float32([[1, 3], [1, 1], [0, 0]]), eps=0).tolist())
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout.strip() == "[-1.0, 1.0]", result.stderr


def test_tracing_lists_each_threads_accesses_in_order():
    x = np.arange(8, dtype=np.float32)
    with emulator.tracing() as accesses:
        traffic = reverse[2, 4](x, 2)
    double[2, 4](x, np.zeros(8))  # outside the `with`, so it is not listed
    assert x.tolist() == [3, 2, 1, 0, 7, 6, 5, 4]
    assert sum(a.array == "x" for a in accesses) == traffic.reads + traffic.writes == 16
    assert [a[2:] for a in accesses if (a.block, a.thread) == ((1, 0, 0), (1, 0, 0))] == [
        ("x", (5,), False),
        ("shared", (1,), True),
        ("shared", (2,), False),
        ("x", (5,), True),
        ("shared", (1,), True),
    ]


def test_tracing_still_finds_races():
    with emulator.tracing(), pytest.raises(emulator.RaceError):
        reverse[1, 4](np.zeros(4, np.float32), 1)


def test_tracing_counts_an_atomic_addition_to_shared_memory_as_a_write():
    @cuda.jit
    def add_up():
        total = cuda.shared.array(1, np.float32)
        total[0] = 0
        cuda.atomic.add(total, 0, 1)

    with emulator.tracing() as accesses:
        add_up[1, 1]()
    assert [a.is_write for a in accesses] == [True, True]


def test_tracing_stops_an_endless_loop():
    @cuda.jit
    def endless(x):
        while x[0] == 0:
            pass

    with emulator.tracing(limit=50) as accesses, pytest.raises(emulator.KernelError, match="loop"):
        endless[1, 1](np.zeros(1))
    assert len(accesses) == 50
