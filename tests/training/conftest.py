"""Ways to steer a run from outside."""

import pytest

from minitransformer.training.parallel import Stepper
from minitransformer.training.selection import Validation


@pytest.fixture
def at_step(monkeypatch):
    """Do something once, as a given step begins."""

    def arrange(when, action):
        original, pending = Stepper.__call__, [action]

        def call(self, batches, step, *settings):
            if step == when and pending:
                pending.pop()(self)
            return original(self, batches, step, *settings)

        monkeypatch.setattr(Stepper, "__call__", call)

    return arrange


@pytest.fixture
def scores(monkeypatch):
    """Make the validations score as listed, in turn."""

    def arrange(*values):
        results = (Validation([v], {"valid_bleu": v}, "scripted", []) for v in values)
        target = "minitransformer.tasks.common.validation.Validator.__call__"
        monkeypatch.setattr(target, lambda self: next(results))

    return arrange
