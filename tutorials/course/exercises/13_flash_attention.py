"""Checks for chapter 13."""

import math

import numpy as np
from minitransformer_kernels import emulator
from minitransformer_kernels.emulator import cuda
from one_file_cuda import MAX_HEAD, TILE

from course import ours
from course.checking import Exercise, Hint
from course.kernel_checks import (
    GUARD,
    NOT_A_KERNEL,
    UNWRITTEN,
    busiest,
    random_arrays,
    reads,
    require_shared_out,
    rereads,
    run_kernel,
    traced,
)
from course.slopes import measured_gradients

_OVERFLOW = "Subtract the largest score so far before each exp, and start `top` at -math.inf."


def _heads(rng):
    def case(S, d, visible):
        N, T = np.shape(visible)
        return (*random_arrays(rng, (N, T, d), (N, S, d), (N, S, d)), np.int32(visible))

    small, extreme = case(4, 2, [[1, 2, 3], [4, 4, 4]]), case(3, 4, [[3], [3]])
    small[0][:] = abs(small[0]) + 0.2
    small[1][:] = np.sort(small[1], 1) + np.arange(4)[:, None] / 4  # each score is a new top
    extreme[0][:, 0, 0], extreme[1][..., 0] = (20, -20), 15  # scores near 150, and near -150
    long = TILE + 2
    return [
        small,
        extreme,
        case(2, MAX_HEAD, [[2]]),
        case(long, 2, [range(1, long + 1)]),  # causal
        case(long, 1, [[3] * TILE, [TILE + 1] * TILE]),  # padded
        case(2 * TILE + 1, 2, [[TILE - 1, 2 * TILE + 1]]),
        case(TILE + 1, 1, [[1] * TILE + [TILE, TILE + 1]]),
    ]


def _attention(q, k, v, visible):
    mask = np.arange(k.shape[1]) < visible[..., None]
    return ours.attention(*(x.astype(float) for x in (q, k, v)), mask)


def _without_shrinking(shrink_total, shrink_weighted):
    def attention(q, k, v, visible):
        mask = np.arange(k.shape[1]) < visible[..., None]
        s = np.where(mask, q @ k.mT / q.shape[-1] ** 0.5, -np.inf)
        tops = np.maximum.accumulate(s, -1)
        weights = {False: np.exp(s - tops), True: np.exp(s - tops[..., -1:])}
        return weights[shrink_weighted] @ v / weights[shrink_total].sum(-1, keepdims=True)

    return attention


def _launch(kernel, q, k, v, visible):
    N, T, d = q.shape
    blocks, names = (math.ceil(T / TILE), N), "q k v visible"
    y, accesses = run_kernel(kernel, blocks, TILE, q, k, v, visible, names=names, share=d)
    if rereads(reads(accesses, "q")):
        raise Hint("It reads an entry of q more than once. Copy the query into a local array.")
    if abs(q[..., 0] * k[:, :1, 0]).min() >= 300 and not np.isfinite(y).all():
        raise Hint(f"It fails when all the scores are very large, or very negative. {_OVERFLOW}")
    return y, accesses


def _run_by_thread(kernel, *case):
    y, accesses = _launch(kernel, *case)
    if any(rereads(reads(accesses, x), by=lambda a: (a.block, a.thread)) for x in "kv"):
        raise Hint(
            "A thread reads a key or a value more than once. The online softmax needs only one "
            "loop over the keys."
        )
    return y


def _tile_share(d):
    """The most entries of a tile that one thread has to copy, by rows or by columns."""
    return TILE * math.ceil(d / TILE)


def _run_flash(kernel, q, k, v, visible):
    y, accesses = _launch(kernel, q, k, v, visible)
    d, tiles = q.shape[2], math.ceil(k.shape[1] / TILE)
    for loads in (reads(accesses, "k"), reads(accesses, "v")):
        if rereads(loads, by=lambda a: a.block):
            raise Hint(
                "A block reads a key or a value from global memory more than once. Load each "
                "tile once, and then read only the copies in shared memory."
            )
        require_shared_out(loads, tiles * _tile_share(d))
        most = np.maximum.reduceat(visible, range(0, q.shape[1], TILE), 1)  # for each block
        if any(a.entry[1] // TILE * TILE >= most[a.block[1], a.block[0]] for a in loads):
            raise Hint(
                "A block loads a tile that none of its queries sees. Stop at the number of keys "
                "that the block's last query sees."
            )
    if busiest(reads(accesses, "shared")) > 8 * tiles * TILE * d:
        raise Hint("One thread works on the queries of the others. Give each thread one query.")
    return y


def _tile_cases(rng):
    sizes = [(2, 3, 2, 0), (2, TILE + 3, 3, TILE), (1, 2 * TILE + 1, TILE + 1, TILE)]
    return [(*random_arrays(rng, (N, S, d)), N - 1, start) for N, S, d, start in sizes]


def _run_load_tile(load_tile, x, n, start):
    """Two blocks each load the same tile."""
    if hasattr(load_tile, "py_func"):
        raise Hint(NOT_A_KERNEL)
    d, rows = x.shape[2], min(TILE, x.shape[1] - start)
    copies = np.zeros((2, rows, d))

    @cuda.jit
    def one_tile(x):
        tile, me = cuda.shared.array((TILE, MAX_HEAD), np.float32), cuda.threadIdx.x
        for c in range(d):
            tile[me, c] = UNWRITTEN
        cuda.syncthreads()
        load_tile(x, n, start, tile)
        cuda.syncthreads()
        if me < rows:
            copies[cuda.blockIdx.x, me] = [tile[me, c] for c in range(d)]

    loads = reads(traced(one_tile, 2, TILE, x), "x")
    if (copies[0] == UNWRITTEN).any():
        raise Hint(
            "Part of the tile was never written. The block has TILE threads, "
            "and d can be larger than TILE, or smaller."
        )
    if not np.array_equal(*copies, equal_nan=True):
        raise Hint("It works only in block 0. A thread's number in its block is cuda.threadIdx.x.")
    if rereads(loads, by=lambda a: a.block):
        raise Hint("It reads an entry of x more than once. Give each entry to one thread.")
    require_shared_out(loads, _tile_share(d))
    return copies[0]


def _summaries(rng):
    low, high = ((top + rng.random(), 1 + rng.random(), rng.normal(size=3)) for top in (0.5, 2))
    return [(low, high), (high, low), ((1001.0, *low[1:]), (1002.5, *high[1:]))]


def _joined(first, second):
    """In logarithms, where no total can overflow."""
    logs = [top + np.log(total) for top, total, _ in (first, second)]
    top, whole = max(first[0], second[0]), np.logaddexp(*logs)
    share, total = np.exp(logs[0] - whole), np.exp(whole - top)
    return top, total, total * (share * first[2] / first[1] + (1 - share) * second[2] / second[1])


def _tiles(rng):
    for T, S, d in [(2, 3, 5), (3, 3, 3)]:
        q, k, v, dy = (rng.normal(size=(rows, d)) for rows in (T, S + 4, S + 4, T))
        e = _exp_scores(q, k)
        yield q, k[:S], v[:S], e @ v / e.sum(-1, keepdims=True), dy, np.log(e.sum(-1))


def _exp_scores(q, k):
    return np.exp(q @ k.T / q.shape[1] ** 0.5)


def _tile_gradients(q, k, v, y, dy, log_totals):
    """Vary this tile's scores, while the other keys' share of both sums stands still."""
    e = _exp_scores(q, k)
    totals = np.exp(log_totals)[:, None]
    other_weighted, other_totals = y * totals - e @ v, totals - e.sum(-1, keepdims=True)

    def attention(q, k):
        e = _exp_scores(q, k)
        return (other_weighted + e @ v) / (other_totals + e.sum(-1, keepdims=True))

    return measured_gradients(attention, (q, k), dy)


def _summed_within_tile(q, k, v, y, dy, log_totals):
    p = _exp_scores(q, k) / np.exp(log_totals)[:, None]
    return _tile_gradients(q, k, v, p @ v, dy, log_totals)


def _visible_tiles(T, tile):
    return len({(i // tile, j // tile) for i in range(T) for j in range(i + 1)})


_ATTENTION_MISTAKES = {
    "Divide the scores by the square root of d.": (
        lambda q, k, v, visible: _attention(q * q.shape[2] ** 0.5, k, v, visible)
    ),
    "A query sees keys that the mask hides. It may use only the first visible[n, i].": (
        lambda q, k, v, visible: _attention(q, k, v, np.full_like(visible, k.shape[1]))
    ),
    "When `top` rises, `total` must shrink, as `weighted` does.": _without_shrinking(False, True),
    "When `top` rises, `weighted` must shrink, as `total` does.": _without_shrinking(True, False),
    "When `top` rises, both sums must shrink.": _without_shrinking(False, False),
}

EXERCISES = {
    "attention_by_thread": Exercise(
        cases=lambda rng: _heads(rng)[:4],
        truth=_attention,
        run=_run_by_thread,
        mistakes=_ATTENTION_MISTAKES,
        errors={
            emulator.OutOfBoundsError: GUARD,
            emulator.UninitialisedError: "A local array starts with rubbish. Set `weighted` to 0.",
            emulator.RaceError: "Each thread needs arrays of its own: use cuda.local.array.",
            OverflowError: _OVERFLOW,
        },
        otherwise="For each key, follow the chapter's four lines. Divide by `total` at the end.",
        tolerance=1e-3,
    ),
    "load_tile": Exercise(
        cases=_tile_cases,
        truth=lambda x, n, start: x[n, start : start + TILE],
        run=_run_load_tile,
        mistakes={
            "It always copies the first tile. Row j of the tile is row start + j of x[n].": (
                lambda x, n, start: x[n, : min(TILE, x.shape[1] - start)]
            ),
        },
        errors={
            emulator.OutOfBoundsError: (
                "The last tile can be cut short, so guard each index: start + j must stay below "
                "x.shape[1], j below TILE, and the column below x.shape[2]."
            ),
            emulator.RaceError: "Give each thread its own entries, by using cuda.threadIdx.x.",
            emulator.BarrierError: "This function needs no barrier. Its caller has them.",
        },
        otherwise="tile[j, c] should be x[n, start + j, c].",
    ),
    "flash_attention": Exercise(
        cases=_heads,
        truth=_attention,
        run=_run_flash,
        mistakes=_ATTENTION_MISTAKES,
        errors={
            emulator.OutOfBoundsError: (
                f"{GUARD} The block's last query is at most T - 1, "
                "and key start + j is in row j of its tile."
            ),
            emulator.BarrierError: (
                "The loop over the tiles must be the same for all of a block's threads, "
                "even for those with no query. Keep it, and its barriers, outside any `if`."
            ),
            emulator.UninitialisedError: (
                "Set `weighted` to 0 first. Let every thread call load_tile, put a barrier after "
                "the loads, and use only the rows of a tile that the query sees."
            ),
            emulator.RaceError: (
                "Each tile needs two barriers: one after it is loaded, and one after it is used, "
                "before the next tile is written over it."
            ),
            OverflowError: _OVERFLOW,
        },
        otherwise=(
            "Row j of a tile is key start + j. Keep `top`, `total` and `weighted` from one tile "
            "to the next, and go on until the block's last query has seen all its keys."
        ),
        tolerance=1e-3,
    ),
    "join": Exercise(
        cases=_summaries,
        truth=_joined,
        mistakes={
            "Each summary is relative to its own top. Shrink both of its sums to the new one.": (
                lambda a, b: (max(a[0], b[0]), a[1] + b[1], a[2] + b[2])
            ),
            "exp overflowed. Subtract the tops before you take it.": (
                lambda a, b: (np.nan, np.nan, np.full(3, np.nan))
            ),
        },
        otherwise="Either summary may hold the larger top.",
    ),
    "tile_backward": Exercise(
        cases=_tiles,
        truth=_tile_gradients,
        mistakes={
            "sum(dp * p) over this tile misses the other keys. Use dy and y.": _summed_within_tile,
            "A softmax over this tile alone gives the wrong weights. Use log_totals.": (
                lambda q, k, v, y, dy, _: _tile_gradients(
                    q, k, v, y, dy, np.log(_exp_scores(q, k).sum(-1))
                )
            ),
            "The scores were divided by sqrt(d), so dq and dk must be too.": (
                lambda *case: tuple(case[0].shape[1] ** 0.5 * x for x in _tile_gradients(*case))
            ),
        },
        errors={
            ValueError: (
                "p, dp and ds are (queries, keys), so dk needs ds.T. log_totals and dy . y have "
                "a number for each query: make each a column, with [:, None]."
            )
        },
        otherwise="Make p again, then dp and ds, and finish as in chapter 6.",
    ),
    "causal_tiles": Exercise(
        cases=lambda rng: [
            (12, 4),
            (13, 4),
            (5, 8),
            *rng.integers((20, 2), (60, 9), (3, 2)).tolist(),
        ],
        truth=_visible_tiles,
        mistakes={
            "Partial tiles count too: those on the diagonal, and those that T cuts short.": (
                lambda T, tile: _visible_tiles(T - tile, tile)
            ),
        },
        otherwise="Round the number of tiles up. The first row needs 1, the next 2, and so on.",
    ),
}
