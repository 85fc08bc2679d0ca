"""The command `gradcheck`."""

import sys
from itertools import chain

from minitransformer.cli.flags import STOCK_MODEL, ModelFlags

__all__ = ["gradcheck"]


def gradcheck(*names: str, chosen: ModelFlags = STOCK_MODEL) -> None:
    """Check every hand-written gradient against finite differences, and the kernels against those.

    With --model, check that model's loss instead, at a tiny size.

    Parameters
    ----------
    names
        Check only these ops or layers, and show each tensor.
    """
    from minitransformer.diagnostics.catalogue import check_entries
    from minitransformer.diagnostics.model_check import check_model

    row, failed, count = "{:<28}{:>8}{:>16}{:>16}  {}".format, 0, 0
    own = [check_model(chosen.model, chosen.set)] if chosen != STOCK_MODEL else []
    results = chain(own, check_entries(names) if names or not own else [])
    print(row("", "tensors", "vs differences", "fused vs plain", "").rstrip())
    for name, report in results:
        plain = max((r.error for r in report.rows), default=float("nan"))
        fused = [r.fused_error for r in report.rows if r.fused_error is not None]
        errors = f"{plain:.0e}", f"{max(fused):.0e}" if fused else "-"
        print(row(name, len(report.rows), *errors, "ok" if report else "FAIL"), flush=True)
        if names or own or not report:
            print(f"\n{report}\n")
        count, failed = count + 1, failed + (not report)
    print(f"{failed} of {count} FAILED" if failed else f"All {count} passed.")
    if failed:
        sys.exit(1)
