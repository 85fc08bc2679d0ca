import sys

import pytest
from course import chapter


@pytest.fixture
def fresh_chapter(monkeypatch):
    """Let a test call `begin` as if it were the first chapter in its process."""
    for name in ("programs", "chapters", "side_verdicts"):
        monkeypatch.setattr(chapter, name, {})
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    monkeypatch.setattr(sys, "path", list(sys.path))
