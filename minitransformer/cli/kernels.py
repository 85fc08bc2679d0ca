"""The command `kernels`."""

from pathlib import Path

__all__ = ["kernels"]


def kernels(*, arch: str = "sm_90", ptx: Path | None = None) -> None:
    """Compile every CUDA kernel, with no GPU, and list what each one takes from a card.

    Parameters
    ----------
    arch
        The kind of card: sm_75 (T4), sm_80 (A100), sm_90 (H100), sm_120 (RTX 50) and so on.
    ptx
        A folder in which to write each kernel's assembly, as NAME.ptx.
    """
    from minitransformer.diagnostics.doctor import compile_kernels

    binaries = compile_kernels(arch, ptx)
    row = "{:<48}{:>10}{:>14}{:>13}{:>13}{:>9}".format
    print(row(arch, "registers", "shared bytes", "local bytes", "spill bytes", "float64"))
    for name, binary in binaries.items():
        memory = binary.shared_bytes, binary.local_bytes, binary.spill_bytes
        print(row(name, binary.registers, *memory, binary.float64_instructions))
