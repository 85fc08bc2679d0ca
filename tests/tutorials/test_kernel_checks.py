"""The kernels' checks count accesses, but they must still pass answers that are unlike ours."""

import textwrap

import pytest
from course.checking import CORRECT

from tests.tutorials.sources import stub, verdict_on

OTHER_ANSWERS = {
    "relu_by_thread": """
        i = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
        if i >= len(y):
            return
        y[i] = x[i] if x[i] > 0 else 0
    """,
    "add_relu": """
        column, row = divmod(cuda.grid(1), x.shape[0])  # down the columns
        if column < x.shape[1]:
            y[row, column] = max(0.0, bias[column] + x[row, column])
    """,
    "block_sum": """
        for bit in (1, 2, 4, 8, 16):
            value += cuda.shfl_xor_sync(0xFFFFFFFF, value, bit)
        return value
    """,
    "layer_norm_by_block": """
        mine, scratch = cuda.local.array(16, float32), cuda.shared.array(THREADS, float32)
        row, D, each = cuda.blockIdx.x, len(gain), math.ceil(len(gain) / THREADS)
        columns = range(cuda.threadIdx.x * each, min(D, (cuda.threadIdx.x + 1) * each))
        total = squares = 0.0
        for j in columns:
            mine[j % each] = x[row, j]
            total, squares = total + mine[j % each], squares + mine[j % each] ** 2
        mean = block_sum(total, scratch) / D
        r = (block_sum(squares, scratch) / D - mean**2 + eps) ** -0.5
        for j in columns:
            y[row, j] = (mine[j % each] - mean) * r * gain[j] + bias[j]
    """,
    "load_tile": """
        j = cuda.threadIdx.x  # a row for each thread, with zeros past the end
        for c in range(x.shape[2]):
            tile[j, c] = x[n, start + j, c] if start + j < x.shape[1] else 0
    """,
    "flash_attention": """
        queries = cuda.shared.array((TILE, MAX_HEAD), float32)
        sums = cuda.shared.array((TILE, MAX_HEAD), float32)
        keys = cuda.shared.array((TILE, MAX_HEAD), float32)
        values = cuda.shared.array((TILE, MAX_HEAD), float32)
        totals = cuda.shared.array((TILE, 2), float32)
        n, me, (_, T, d) = cuda.blockIdx.y, cuda.threadIdx.x, q.shape
        first = cuda.blockIdx.x * TILE
        rows = range(min(TILE, T - first))
        load_tile(q, n, first, queries)
        totals[me, 0], totals[me, 1] = -1e30, 0
        for c in range(d):
            sums[me, c] = 0
        for start in range(0, max(visible[n, first + i] for i in rows), TILE):
            cuda.syncthreads()
            load_tile(k, n, start, keys)
            load_tile(v, n, start, values)
            cuda.syncthreads()
            for i in (i for i in rows if i == me):
                for j in range(min(TILE, visible[n, first + i] - start)):
                    s = sum(queries[i, c] * keys[j, c] for c in range(d)) / d**0.5
                    top = max(totals[i, 0], s)
                    old, new = math.exp(totals[i, 0] - top), math.exp(s - top)
                    totals[i, 0], totals[i, 1] = top, totals[i, 1] * old + new
                    for c in range(d):
                        sums[i, c] = sums[i, c] * old + new * values[j, c]
        cuda.syncthreads()
        for c in range(d if me in rows else 0):
            y[n, first + me, c] = sums[me, c] / totals[me, 1]
    """,
}


def other_answer(name):
    head = stub(name).rpartition("    raise NotImplementedError")[0]
    return head + textwrap.indent(textwrap.dedent(OTHER_ANSWERS[name]), "    ")


@pytest.mark.parametrize("name", OTHER_ANSWERS)
def test_another_right_answer_passes(name):
    assert verdict_on(name, other_answer(name)) == CORRECT


def test_the_arguments_may_be_renamed():
    answer = other_answer("relu_by_thread").replace("x[i]", "a[i]").replace("(x, y)", "(a, out)")
    answer = answer.replace("len(y)", "len(out)").replace("y[i]", "out[i]")
    assert verdict_on("relu_by_thread", answer) == CORRECT


def test_one_thread_may_not_compute_for_a_block_that_only_loads_and_stores():
    answer = other_answer("flash_attention").replace("if i == me", "if me == 0")
    assert "queries of the others" in verdict_on("flash_attention", answer)
