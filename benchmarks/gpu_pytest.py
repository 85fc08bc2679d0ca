"""A pytest plugin for `benchmarks.gpu`. It prints each outcome and traceback as it happens.

pytest itself keeps tracebacks for the end, so a run that is stopped would lose them.
"""

from typing import Any

import pytest


class _Outcomes:
    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            self.pytest_collectreport(report)

    def pytest_collectreport(self, report: Any) -> None:
        if report.when != "collect" or report.failed:
            print(f"\n[{report.outcome}] {report.nodeid}", flush=True)
        if report.failed:
            print(report.longreprtext, report.capstdout, report.capstderr, sep="\n", flush=True)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--sample", type=int, help="Run only so many tests, evenly spaced.")


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):  # xdist's workers send their reports here
        config.pluginmanager.register(_Outcomes())


@pytest.hookimpl(trylast=True)  # after -m has chosen
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if count := min(config.getoption("sample") or 0, len(items)):
        items[:] = [items[i * len(items) // count] for i in range(count)]
