"""Tensor-core instructions. The fragment layouts are in runtime/tensor.c."""

from ..abi import Kind
from .memory import request
from .rules import Form, Semantics, require, rule

_DEPTHS = {"f16": (8, 16), "bf16": (8, 16), "tf32": (4, 8)}


def _whole_warp(form: Form) -> None:
    form.need("sync")
    form.need("aligned")


@rule("mma")
def _multiply_accumulate(form: Form) -> Semantics:
    _whole_warp(form)
    require(len(form.types) == 4 and form.modifiers[-2:] == ["row", "col"])
    form.ignore("row|col")
    d_type, a_type, b_type, c_type = form.types
    require(a_type == b_type and a_type in _DEPTHS)
    require({d_type, c_type} <= ({"f16", "f32"} if a_type == "f16" else {"f32"}))
    k = int(form.need(*(f"m16n8k{depth}" for depth in _DEPTHS[a_type]))[6:])
    n_b = k // (4 if a_type == "tf32" else 8)
    half_d, half_c = d_type == "f16", c_type == "f16"
    require(
        [len(operand) for operand in form.operands]
        == [2 if half_d else 4, 2 * n_b, n_b, 2 if half_c else 4]
    )
    code = f"ptxsim_mma(w, in, MMA_{a_type.upper()}, {k}, {half_d:d}, {half_c:d});"
    return Semantics(code, "mma", Kind.ALIGNED, mma_flops=2 * 16 * 8 * k)


@rule("ldmatrix", "stmatrix")
def _matrix_access(form: Form) -> Semantics:
    """Lanes 8i to 8i + 7 give the addresses of tile i's rows."""
    _whole_warp(form)
    form.need("m8n8")
    form.type(("b16",))
    count = int(form.need("x1", "x2", "x4")[1])
    space = "SHARED" if form.take("shared", "shared::cta") else "GENERIC"
    transpose = "ptxsim_transpose(tile);" if form.take("trans") else ""
    is_load = form.name == "ldmatrix"
    registers, (address,) = form.groups(2)[:: 1 if is_load else -1]
    require(len(registers) == count)
    rows, code = f"{(1 << 8 * count) - 1}u", "u32 tile[32];"
    if space == "GENERIC":
        code += f"""EACH(l, {rows}) if (!IN_WINDOW({address}, SHARED_WINDOW))
            ptxsim_fail(w, l, E_BOUNDS, "generic matrix address is not in shared memory");"""
    if is_load:
        code += request(space, 16, "LOAD", address, mask=rows, matrix=1)
        for i, register in enumerate(registers):
            code += (
                f"for (u32 row = 0; row < 8; "
                f"row++) memcpy(tile + 4 * row, q.host[{8 * i} + row], 16);"
            )
            code += f"{transpose} for (u32 l = 0; l < 32; l++) {register} = tile[l];"
    else:
        code += "u8 staged[32][16] = {0};"
        for i, register in enumerate(registers):
            code += (
                f"for (u32 l = 0; l < 32; l++) tile[l] = {register}; "
                f"{transpose} memcpy(staged[{8 * i}], tile, 128);"
            )
        code += request(
            space, 16, "STORE", address, "memcpy(q.data[l], staged[l], 16);", mask=rows, matrix=1
        )
    return Semantics(code, "memory", Kind.ALIGNED)


@rule("movmatrix")
def _transpose(form: Form) -> Semantics:
    _whole_warp(form)
    form.need("m8n8")
    form.need("trans")
    form.type(("b16",))
    d, a = form.scalars(2)
    code = (
        f"u32 tile[32]; EACH(l, FULL) tile[l] = {a}; "
        f"ptxsim_transpose(tile); EACH(l, FULL) {d} = tile[l];"
    )
    return Semantics(code, "warp", Kind.ALIGNED)
