"""Counters against cases worked out by hand."""

import numpy as np
import ptxsim
import pytest

from tests.simulators.support import kernel


def count(body):
    return ptxsim.launch(
        kernel(body), "k", 1, 32, [np.zeros(2048, np.uint32)], check_uninitialised=False
    )


@pytest.mark.parametrize(
    ("stride", "offset", "sectors"), [(0, 0, 1), (4, 0, 4), (4, 4, 5), (8, 0, 8), (128, 0, 32)]
)
def test_sectors(stride, offset, sectors):
    stats = count(f"mad.wide.u32 %rd1, %t, {stride}, %out; ld.global.u32 %r1, [%rd1+{offset}];")
    assert (
        stats.global_requests,
        stats.global_loads,
        stats.global_bytes,
        stats.global_sectors,
    ) == (
        1,
        32,
        128,
        sectors,
    )


@pytest.mark.parametrize(
    ("load", "stride", "replays"),
    [
        ("ld.shared.u32 %r2", 0, 0),
        ("ld.shared.u32 %r2", 4, 0),
        ("ld.shared.u32 %r2", 8, 1),
        ("ld.shared.u32 %r2", 128, 31),
        ("ld.shared.u32 %r2", 132, 0),
        ("ld.shared.u16 %h1", 2, 0),
        ("ld.shared.u64 %rd1", 8, 0),
        ("ld.shared.v4.u32 {%r2, %r3, %r4, %r5}", 16, 0),
        ("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r2, %r3, %r4, %r5}", 128, 28),
        ("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r2, %r3, %r4, %r5}", 144, 0),
    ],
)
def test_bank_conflicts(load, stride, replays):
    stats = count(
        f".shared .align 16 .b8 big[8192]; mov.u32 %r1, big; "
        f"mad.lo.u32 %r1, %t, {stride}, %r1; {load}, [%r1];"
    )
    assert (stats.shared_requests, stats.shared_replays, sum(stats.worst_replays.values())) == (
        1,
        replays,
        replays,
    )


def test_classes_count_active_threads():
    stats = count("""
        .local .b32 frame[1]; cvta.local.u64 %rd2, frame; st.u32 [%rd2], 0;
        setp.lt.u32 %p1, %t, 5; @%p1 add.f32 %r1, %t, %t;
        mul.f64 %rd1, %out, %out; ex2.approx.f32 %r1, %t;""")
    assert [stats.by_class[name] for name in ("fp32", "fp64", "special", "int")] == [
        5,
        32,
        32,
        3 * 32,
    ]
    assert (stats.local_stores, stats.global_stores) == (32, 0)
    assert sum(stats.by_class.values()) == stats.instructions
    assert (stats + stats).by_class["fp32"] == 10


def test_warp_reconverges_after_a_loop_placed_behind_its_exit():
    stats = count("""
        mov.u32 %r1, %t; bra loop;
        done: st.global.u32 [%own], %r1; ret;
        loop: setp.eq.u32 %p1, %r1, 0; @%p1 bra done; sub.u32 %r1, %r1, 1; bra loop;""")
    assert (stats.global_requests, stats.global_sectors) == (1, 4)
