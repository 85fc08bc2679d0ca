"""The command `doctor`."""

from minitransformer.progress import Progress

__all__ = ["doctor"]


def doctor(*, report: bool = False) -> None:
    """Show what this machine offers, and how to fix whatever keeps its GPU from being used.

    Parameters
    ----------
    report
        Print a block for a bug report: versions, each check, and tokens a second.
    """
    from minitransformer.diagnostics.doctor import examine
    from minitransformer.diagnostics.report import bug_report

    say = Progress().say
    if report:
        say("This takes about two minutes. Paste the whole block.")
        print("```text")
    for subject, finding in bug_report() if report else examine(say):
        print(f"{subject:<12}{finding}", flush=True)
    if report:
        print("```")
