"""The commands to start with: `demo` and `gradcheck`."""

import sys
from pathlib import Path

from minitransformer.config import Device, Kernels

__all__ = ["demo", "gradcheck"]


def demo(*, out: Path | None = None, device: Device = "auto", kernels: Kernels = "fused") -> None:
    """Train a small English-German translator on made-up sentences, offline, in about a minute.

    Parameters
    ----------
    out
        The run folder to create; runs/demo, or the next free name like it, if unset.
    device
        Where to compute; auto takes a GPU that works.
    kernels
        The fast kernels, or the textbook ops.
    """
    from minitransformer.tasks.translation.demo import run_demo

    for line in run_demo(out, device, kernels):
        print(line)


def gradcheck(*names: str) -> None:
    """Check every hand-written gradient against finite differences, and the kernels against those.

    Parameters
    ----------
    names
        Check only these ops or layers, and show each tensor.
    """
    from minitransformer.diagnostics.catalogue import check_entries

    row, failed, count = "{:<28}{:>8}{:>16}{:>16}  {}".format, 0, 0
    results = check_entries(names)
    print(row("", "tensors", "vs differences", "fused vs plain", "").rstrip())
    for name, report in results:
        plain = max((r.error for r in report.rows), default=float("nan"))
        fused = [r.fused_error for r in report.rows if r.fused_error is not None]
        errors = f"{plain:.0e}", f"{max(fused):.0e}" if fused else "-"
        print(row(name, len(report.rows), *errors, "ok" if report else "FAIL"), flush=True)
        if names or not report:
            print(f"\n{report}\n")
        count, failed = count + 1, failed + (not report)
    print(f"{failed} of {count} FAILED" if failed else f"All {count} passed.")
    if failed:
        sys.exit(1)
