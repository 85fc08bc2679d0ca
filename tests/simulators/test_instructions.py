"""Forms the compiler-based tests do not reach, against values worked out from the PTX manual."""

import numpy as np
import ptxsim
import pytest

from tests.simulators.support import kernel

ONE, TINY, NAN = "0f3F800000", "0f30000000", "0f7FC00000"

CASES = [
    (f"add.rp.f32 %r1, {ONE}, {TINY}", 0x3F800001),
    (f"add.rn.f32 %r1, {ONE}, {TINY}", 0x3F800000),
    (f"sub.rz.f32 %r1, {ONE}, {TINY}", 0x3F7FFFFF),
    (f"fma.rm.f32 %r1, -1.0, {ONE}, 0fB0000000", 0xBF800001),
    ("div.rz.f32 %r1, 1.0, 3.0", 0x3EAAAAAA),
    ("mul.ftz.f32 %r1, 0f00800000, -0.5", 0x80000000),
    ("add.sat.f32 %r1, 0.75, 0.75", 0x3F800000),
    (f"max.f32 %r1, {NAN}, {ONE}", 0x3F800000),
    (f"max.NaN.f32 %r1, {NAN}, {ONE}", 0x7FFFFFFF),
    ("ex2.approx.ftz.f32 %r1, 0fFF800000", 0),
    ("lg2.approx.f32 %r1, 16.0", 0x40800000),
    ("rcp.approx.f32 %r1, 4.0", 0x3E800000),
    ("tanh.approx.f32 %r1, 20.0", 0x3F800000),
    ("sin.approx.f32 %r1, 0f3FC90FDB", 0x3F800000),
    ("cos.approx.f32 %r1, 0.0", 0x3F800000),
    ("mov.b32 %r2, 0x3C004000; ex2.approx.f16x2 %r1, %r2", 0x40004400),
    ("mov.b32 %r2, 0x3C004000; fma.rn.f16x2 %r1, %r2, %r2, %r2", 0x40004600),
    # 1.5 * (1 + 1/128) is a tie in bf16 that the tiny negative addend must break downwards.
    (
        "mov.b32 %r2, 0x3FC0; mov.b32 %r3, 0x3F81; "
        "mov.b32 %r4, 0x8080; fma.rn.bf16x2 %r1, %r2, %r3, %r4",
        0x3FC1,
    ),
    ("cvt.rna.tf32.f32 %r1, 0f3F801000", 0x3F802000),
    ("cvt.rn.tf32.f32 %r1, 0f3F801000", 0x3F800000),
    ("cvt.rn.relu.f16x2.f32 %r1, 1.0, -1.0", 0x3C000000),
    ("cvt.rn.satfinite.f16x2.f32 %r1, 1e9, -1e9", 0x7BFFFBFF),
    ("cvt.rz.f32.u32 %r1, 0xFFFFFFFF", 0x4F7FFFFF),
    ("cvt.rzi.s32.f32 %r1, 1e20", 0x7FFFFFFF),
    ("cvt.sat.u8.s32 %r1, 300", 255),
    ("add.sat.s32 %r1, 0x7FFFFFFF, 1", 0x7FFFFFFF),
    ("div.s32 %r1, 0x80000000, -1", 0x80000000),
    ("mul.hi.s32 %r1, -2, 3", 0xFFFFFFFF),
    ("mul24.lo.s32 %r1, 0xFFFFFF, 2", 0xFFFFFFFE),
    ("shl.b32 %r1, 1, 32", 0),
    ("shr.s32 %r1, -8, 99", 0xFFFFFFFF),
    ("bfe.s32 %r1, 0xF00, 8, 4", 0xFFFFFFFF),
    ("bfe.u32 %r1, 0xABCD0000, 24, 16", 0xAB),
    ("bfi.b32 %r1, 0xAB, 0x11111111, 8, 8", 0x1111AB11),
    ("bfind.u32 %r1, 0x120", 8),
    ("bmsk.clamp.b32 %r1, 4, 8", 0xFF0),
    ("szext.wrap.s32 %r1, 0x180, 8", 0xFFFFFF80),
    ("prmt.b32 %r1, 0x03020180, 0x07060504, 0x8741", 0xFF070401),
    ("shf.r.clamp.b32 %r1, 1, 2, 40", 2),
    ("lop3.b32 %r1, 0xF0, 0xCC, 0xAA, 0x6A", 0x6A),
    ("setp.eq.u32 %p1, 1, 0; setp.lt.and.s32 %p2|%p3, 1, 0, !%p1; selp.b32 %r1, 5, 6, %p3", 5),
    (
        "{ list: .branchtargets a, b; mov.u32 %r1, 1; "
        "brx.idx %r1, list; a: trap; b: mov.u32 %r1, 9; }",
        9,
    ),
]


@pytest.mark.parametrize(("statement", "expected"), CASES)
def test_value(statement, expected):
    out = np.zeros(33, np.uint32)  # a full warp and a partial one take different code paths
    ptxsim.launch(kernel(f"{statement}; st.global.u32 [%own], %r1;"), "k", 1, 33, [out])
    assert [hex(value) for value in np.unique(out)] == [hex(expected)]


def test_movmatrix_transposes():
    tile = np.arange(64, dtype=np.uint16).reshape(8, 8)
    result = tile.copy()
    body = (
        "ld.global.u32 %r1, [%own]; "
        "movmatrix.sync.aligned.m8n8.trans.b16 %r1, %r1; st.global.u32 [%own], %r1;"
    )
    ptxsim.launch(kernel(body), "k", 1, 32, [result])
    assert (result == tile.T).all()


@pytest.mark.parametrize(
    ("limit", "kept"), [("6", [-1, 0xFFFF, 0, 0]), ("%p1", [0] * 4), ("%p2", [-1] * 4)]
)
def test_copy_fills_the_rest_with_zeros(limit, kept):
    data = np.full(4, -1, np.int32)
    body = f"""setp.eq.u32 %p1|%p2, 0, 0;
        cp.async.cg.shared.global [%s], [%out], 16, {limit}; cp.async.wait_all;
        ld.shared.v4.u32 {{%r1, %r2, %r3, %r4}}, [%s];
        st.global.v4.u32 [%out], {{%r1, %r2, %r3, %r4}};"""
    ptxsim.launch(kernel(body), "k", 1, 1, [data])
    assert data.tolist() == kept


def test_registered_instructions():
    ptxsim.register_instruction(
        "example.scale.f32", "$0 = from_f32(as_f32($1) * as_f32($2));", category="fp32"
    )
    rotate = "u32 held[32]; EACH(l, FULL) held[l] = $1; EACH(l, FULL) $0 = held[(l + 1) % 32];"
    ptxsim.register_instruction("example.rotate.b32", rotate, category="warp", collective=True)
    data = np.arange(32, dtype=np.float32)
    body = (
        "ld.global.f32 %r1, [%own]; example.scale.f32 %r1, %r1, 2.0; example.rotate.b32 %r1, %r1;"
    )
    stats = ptxsim.launch(kernel(body + "st.global.f32 [%own], %r1;"), "k", 1, 32, [data])
    assert (data == 2 * np.roll(np.arange(32), -1)).all() and stats.by_class["fp32"] == 32
