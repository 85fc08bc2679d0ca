"""Work spread over processes."""

import pytest

from minitransformer.hardware.processes import in_processes


@pytest.mark.parametrize("count", [1, 2])
def test_results_and_errors_come_back_in_order(count):
    results = in_processes(int, ["3", "1", "2", "x"], count)
    assert [next(results) for _ in range(3)] == [3, 1, 2]
    with pytest.raises(ValueError, match="'x'"):
        next(results)
