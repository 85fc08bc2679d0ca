"""The count of launches, which unlike a time is the same on every machine."""

import pytest

from benchmarks import launches
from tests.cuda.cards import needs_mock


@pytest.mark.gpu
@pytest.mark.slow
@needs_mock
def test_a_step_is_few_launches_and_a_token_about_one(card):
    launches.on_mock("")
    counts = launches.on_mock("1")
    assert 100 < counts["step, fused"] <= launches.MOST_LAUNCHES
    assert counts["step, fused and replayed"] < 20
    assert 1 <= counts["token, 128 x 4 rows, replayed"] < 2
