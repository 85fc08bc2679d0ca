"""Each planted bug must be caught, and its repaired twin must pass."""

import numpy as np
import ptxsim
import pytest

from tests.simulators.support import kernel

WRITE = "st.shared.u32 [%mine], %t;\n"
NEIGHBOUR = "xor.b32 %r1, %t, {}; mad.lo.u32 %r1, %r1, 4, %s;\n"
READ = "ld.shared.u32 %r2, [%r1]; st.global.u32 [%own], %r2;"
COPY = "cp.async.ca.shared.global [%mine], [%own], 4; cp.async.commit_group;\n"
LOW_HALF = "and.b32 %r3, %t, 16; setp.eq.u32 %p1, %r3, 0; selp.b32 %r4, 0xffff, 0xffff0000, %p1;\n"
FIRST_WARP = "setp.lt.u32 %p1, %t, 32;\n"
LDMATRIX = "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r2}, [%r1];"
ROW = "and.b32 %r1, %t, 7; mad.lo.u32 %r1, %r1, 16, %s;\n"
SYNC, WARP_SYNC = "bar.sync 0;\n", "bar.warp.sync -1;\n"
BUG = " // bug\n"


def run(body, block=64, grid=1, shared_bytes=0, declarations="", **options):
    out = np.arange(64, dtype=np.uint32)
    ptxsim.launch(kernel(body, declarations), "k", grid, block, [out], shared_bytes, **options)
    return out


BUGS = {
    "global overrun": (ptxsim.OutOfBoundsError, "st.global.u32 [%own+4], 0;" + BUG),
    "global underrun": (ptxsim.OutOfBoundsError, "ld.u32 %r1, [%own+-4];" + BUG),
    "null pointer": (
        ptxsim.OutOfBoundsError,
        "mov.u64 %rd1, 0; red.global.add.u32 [%rd1], 1;" + BUG,
    ),
    "shared overrun": (
        ptxsim.OutOfBoundsError,
        ".shared .b32 next[64]; st.shared.u32 [%mine+772], 0;" + BUG,
    ),
    "shared underrun": (ptxsim.OutOfBoundsError, "st.shared.u32 [%mine+-4], 0;" + BUG),
    "local overrun": (
        ptxsim.OutOfBoundsError,
        ".local .b32 frame[4]; st.local.u32 [frame+16], 0;" + BUG,
    ),
    "generic used as shared": (
        ptxsim.OutOfBoundsError,
        "cvta.shared.u64 %rd1, tile; st.shared.u32 [%rd1], 0;" + BUG,
    ),
    "copy overrun": (
        ptxsim.OutOfBoundsError,
        "cp.async.ca.shared.global [%mine], [%own+4], 4;" + BUG,
    ),
    "misaligned vector": (ptxsim.MisalignedError, "ld.global.v2.u32 {%r1, %r2}, [%out+4];" + BUG),
    "misaligned shared": (ptxsim.MisalignedError, "st.shared.u32 [%mine+2], 0;" + BUG),
    "misaligned matrix row": (ptxsim.MisalignedError, "add.u32 %r1, %s, 8;" + LDMATRIX + BUG),
    "uninitialised": (
        ptxsim.UninitialisedError,
        WRITE + SYNC + "ld.shared.u32 %r1, [%mine+4];" + BUG,
    ),
    "half initialised": (
        ptxsim.UninitialisedError,
        "st.shared.u16 [%mine], 0; ld.shared.u32 %r1, [%mine];" + BUG,
    ),
    "uninitialised atomic": (ptxsim.UninitialisedError, "red.shared.add.u32 [%s], 1;" + BUG),
    "write-write": (ptxsim.RaceError, "st.shared.u32 [%s], 7;" + BUG),
    "write-read in a warp": (ptxsim.RaceError, WRITE + NEIGHBOUR.format(1) + READ + BUG),
    "write-read across warps": (
        ptxsim.RaceError,
        WRITE + SYNC + NEIGHBOUR.format(32) + WRITE + WARP_SYNC + READ,
    ),
    "read-write": (
        ptxsim.RaceError,
        WRITE + SYNC + NEIGHBOUR.format(1) + READ + "st.shared.u32 [%mine], 0;" + BUG,
    ),
    "earlier of two readers": (
        ptxsim.RaceError,
        WRITE
        + SYNC
        + "ld.shared.u32 %r1, [%s];"
        + WARP_SYNC
        + "setp.eq.u32 %p1, %t, 63; @%p1 st.shared.u32 [%s], 0;",
    ),
    "warp barrier too narrow": (
        ptxsim.RaceError,
        LOW_HALF + WRITE + "bar.warp.sync %r4;" + NEIGHBOUR.format(16) + READ,
    ),
    "atomic-read": (
        ptxsim.RaceError,
        WRITE + SYNC + "red.shared.add.u32 [%s], 1; ld.shared.u32 %r1, [%s];",
    ),
    "ldmatrix without barrier": (ptxsim.RaceError, WRITE + SYNC + WRITE + ROW + LDMATRIX),
    "copy not waited for": (ptxsim.RaceError, COPY + SYNC + "ld.shared.u32 %r1, [%mine];" + BUG),
    "wait leaves the group": (
        ptxsim.RaceError,
        COPY + "cp.async.wait_group 1; ld.shared.u32 %r1, [%mine];" + BUG,
    ),
    "copy not committed": (
        ptxsim.RaceError,
        "cp.async.ca.shared.global [%mine], [%own], 4; "
        "cp.async.wait_group 0; ld.shared.u32 %r1, [%mine];" + BUG,
    ),
    "barrier before the wait": (
        ptxsim.RaceError,
        COPY + SYNC + "cp.async.wait_all;" + NEIGHBOUR.format(1) + READ + BUG,
    ),
    "exit before barrier": (ptxsim.BarrierError, FIRST_WARP + "@%p1 ret;\nbar.sync 0;" + BUG),
    "two barriers": (ptxsim.BarrierError, FIRST_WARP + "@%p1 bar.sync 0;\n@!%p1 bar.sync 0;"),
    "two barrier numbers": (
        ptxsim.BarrierError,
        FIRST_WARP + "@%p1 bar.sync 0;\n@!%p1 bar.sync 1;",
    ),
    "shuffle after exit": (
        ptxsim.CollectiveError,
        LOW_HALF + "@%p1 ret;\nshfl.sync.bfly.b32 %r1, %t, 1, 31, -1;" + BUG,
    ),
    "vote against barrier": (
        ptxsim.CollectiveError,
        LOW_HALF + "@%p1 vote.sync.any.pred %p2, %p1, -1;" + BUG + SYNC,
    ),
    "lane outside own mask": (ptxsim.CollectiveError, "bar.warp.sync 0xffff;" + BUG),
    "shuffle from outside": (
        ptxsim.CollectiveError,
        LOW_HALF + "shfl.sync.bfly.b32 %r1, %t, 16, 31, %r4;" + BUG,
    ),
    "divergent ldmatrix": (
        ptxsim.CollectiveError,
        LOW_HALF + ROW + f"@%p1 {LDMATRIX}\n@!%p1 {LDMATRIX}",
    ),
    "trap": (ptxsim.TrapError, "trap;" + BUG),
    "endless loop": (ptxsim.HangError, "again: bra again;" + BUG),
}


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("name", BUGS)
def test_planted_bug(name, reverse):
    expected, body = BUGS[name]
    with pytest.raises(expected) as caught:
        run(body, reverse=reverse, max_block_instructions=10**6)
    assert (
        f"kernel k, block (0, 0, 0), thread {caught.value.thread}\n  PTX line {caught.value.line}:"
        in str(caught.value)
    )
    if BUG in body:
        assert kernel(body).split("\n")[caught.value.line - 1].endswith("// bug")


# The value is the lane distance each thread ends up reading from.
CORRECT = {
    "block barrier": (32, WRITE + SYNC + NEIGHBOUR.format(32) + READ + SYNC + WRITE),
    "warp barrier": (1, WRITE + WARP_SYNC + NEIGHBOUR.format(1) + READ + WARP_SYNC + WRITE),
    "half-warp barriers": (
        1,
        LOW_HALF
        + (WRITE + "bar.warp.sync %r4;" + NEIGHBOUR.format(1) + READ + "bar.warp.sync %r4;") * 2,
    ),
    "warp barrier on two lines": (
        16,
        LOW_HALF + WRITE + f"@%p1 {WARP_SYNC} @!%p1 {WARP_SYNC}" + NEIGHBOUR.format(16) + READ,
    ),
    "named barrier": (
        32,
        (WRITE + "bar.sync 1, 64;" + NEIGHBOUR.format(32) + READ + "bar.sync 2, 64;") * 2,
    ),
    "waited copy": (32, COPY + "cp.async.wait_group 0;" + SYNC + NEIGHBOUR.format(32) + READ),
    "atomics": (0, WRITE + SYNC + "red.shared.add.u32 [%s], 1;"),
    "adjacent bytes": (0, "add.u32 %r1, %s, %t; st.shared.u8 [%r1], %t; ld.shared.u8 %r2, [%r1];"),
    "shuffle on two lines": (
        16,
        LOW_HALF + "@%p1 shfl.sync.bfly.b32 %r1, %t, 16, 31, "
        "-1;\n@!%p1 shfl.sync.bfly.b32 %r2, %t, 16, 31, -1;"
        "selp.b32 %r1, %r1, %r2, %p1; st.global.u32 [%own], %r1;",
    ),
    "spin lock": (
        0,
        WRITE + SYNC + "setp.gt.u32 %p1, %t, 2; @%p1 ret;"
        "spin: atom.shared.cas.b32 %r1, [%s], 0, 1; setp.ne.u32 %p1, %r1, 0;"
        "@%p1 bra spin; atom.shared.exch.b32 %r1, [%s], 0;",
    ),
}


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("name", CORRECT)
def test_no_false_alarm(name, reverse):
    distance, body = CORRECT[name]
    assert (run(body, reverse=reverse) == np.arange(64) ^ distance).all()


def test_error_names_block_and_thread():
    body = (
        "mov.u32 %r1, %ctaid.y; mov.u32 %r2, %tid.y; "
        "mul.lo.u32 %r1, %r1, %r2; mul.lo.u32 %r1, %r1, %t;"
    )
    with pytest.raises(ptxsim.TrapError) as caught:
        run(body + "setp.eq.u32 %p1, %r1, 42; @%p1 trap;", grid=(1, 3), block=(8, 4))
    assert (caught.value.kernel, caught.value.block, caught.value.thread) == (
        "k",
        (0, 2, 0),
        (7, 3, 0),
    )


def test_shared_memory_does_not_survive_its_block():
    with pytest.raises(ptxsim.UninitialisedError, match=r"block \(1, 0, 0\)"):
        run(
            "mov.u32 %r1, %ctaid.x; setp.eq.u32 %p1, %r1, 0; @%p1 "
            + WRITE
            + "ld.shared.u32 %r1, [%mine];",
            grid=2,
        )


def test_partial_warp_cannot_use_the_full_mask():
    with pytest.raises(ptxsim.CollectiveError, match="never launched"):
        run(WARP_SYNC, block=48)


def test_checks_can_be_relaxed():
    run(BUGS["exit before barrier"][1], allow_exited_threads=True)
    run(BUGS["shuffle after exit"][1], allow_exited_threads=True)
    run(BUGS["write-write"][1], allow_same_value_writes=True)
    with pytest.raises(ptxsim.RaceError):
        run("st.shared.u32 [%s], %t;", allow_same_value_writes=True)
    early = run(COPY + NEIGHBOUR.format(0) + READ, check_races=False, check_uninitialised=False)
    assert (early == 0xFFFFFFFF).all()


def test_reverse_order():
    body = "mov.u32 %r1, %ctaid.x; mad.lo.u32 %r1, %r1, 64, %t; st.global.u32 [%out], %r1;"
    assert (run(body, grid=2)[0], run(body, grid=2, reverse=True)[0]) == (127, 0)


def test_dynamic_shared_bounds():
    dynamic = {"declarations": ".extern .shared .align 4 .b8 extra[];", "block": 1}
    run("st.shared.u32 [extra+12], 0;", shared_bytes=16, **dynamic)
    with pytest.raises(ptxsim.OutOfBoundsError):
        run("st.shared.u32 [extra+16], 0;", shared_bytes=16, **dynamic)


def test_elements_a_widened_load_never_uses_are_not_checked():
    body = """.shared .align 16 .b32 three[3]; st.shared.u32 [three], 1; st.shared.u32 [three+8], 2;
        ld.shared.v4.u32 {%r1, %r2, %r3, %r4}, [three];
        add.u32 %r1, %r1, %r3; st.global.u32 [%out], """
    assert run(body + "%r1;", block=1)[0] == 3
    with pytest.raises(ptxsim.UninitialisedError):
        run(body + "%r2;", block=1)
    with pytest.raises(ptxsim.OutOfBoundsError):
        run(body + "%r4;", block=1)


def test_read_only_array():
    with pytest.raises(ptxsim.OutOfBoundsError, match="read-only"):
        ptxsim.launch(
            kernel("st.global.u32 [%out], 0;"), "k", 1, 1, [np.frombuffer(bytes(4), np.uint32)]
        )


@pytest.mark.parametrize(
    "launch",
    [
        {"block": 1025},
        {"block": (32, 33)},
        {"block": (1, 1, 65)},
        {"grid": 0},
        {"grid": (1, 65536)},
        {"grid": (1, 1, 65536)},
        {"shared_bytes": 47 * 1024 + 1},
        {"body": ".shared .b8 big[48129];", "max_shared_bytes": 100_000},
    ],
)
def test_launch_limits(launch):
    with pytest.raises(ptxsim.LaunchError, match="kernel k"):
        run(**{"body": "", **launch})


def test_launches_at_the_limits():
    run("", block=1024, shared_bytes=47 * 1024)
    run("", block=1, grid=(1, 65535), shared_bytes=64 * 1024, max_shared_bytes=100_000)


@pytest.mark.parametrize("args", [[], [1.5], [np.int32(1)], ["text"], [2**64]])
def test_arguments_must_fit(args):
    with pytest.raises(ptxsim.LaunchError):
        ptxsim.launch(kernel(""), "k", 1, 1, args)


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("wgmma.fence.sync.aligned;", "wgmma.fence"),
        ("prmt.b32.f4e %r1, %t, %t, %t;", "prmt.b32.f4e"),
        ("add.u32 %r1, %t;", "add.u32"),
        ("mov.u32 %r1, %clock;", "%clock"),
        ("call missing, ();", "missing"),
    ],
)
def test_unsupported_is_named_even_if_never_reached(statement, named):
    with pytest.raises(ptxsim.UnsupportedError, match=rf"(?s){named}.*PTX line 11"):
        run("setp.eq.u32 %p1, 0, 0; @%p1 ret;\n" + statement)


def test_truncated_text():
    with pytest.raises(ptxsim.ParseError):
        ptxsim.launch(kernel("")[:-8], "k", 1, 1, [0])
