import numpy as np
import pytest

from minitransformer.decoding.sampling import Sampler
from minitransformer.errors import UserError

P = np.array([0.1, 0.4, 0.0, 0.3, 0.2])


@pytest.mark.parametrize(
    ("how", "weights"),
    [
        ({}, P),
        ({"temperature": 0}, [0, 1, 0, 0, 0]),
        ({"temperature": 1e-320}, [0, 1, 0, 0, 0]),
        ({"temperature": 0.5}, P**2),
        ({"top_k": 2}, [0, 4, 0, 3, 0]),
        ({"top_k": 99}, P),
        ({"top_p": 0.01}, [0, 1, 0, 0, 0]),
        ({"top_p": 0.75}, [0, 4, 0, 3, 2]),
        ({"top_k": 3, "top_p": 0.75}, [0, 4, 0, 3, 0]),  # of those three, two hold 78%
        ({"temperature": 0.5, "top_p": 0.75}, [0, 16, 0, 9, 0]),
    ],
)
def test_the_share_of_each_token(how, weights):
    rng, logits = np.random.default_rng(0), np.where(P > 0, np.log(P + 1e-30) + 50, -np.inf)
    counts = np.bincount([Sampler(**how).draw(logits, rng) for _ in range(1000)], minlength=5)
    np.testing.assert_array_equal(counts > 0, np.array(weights) > 0)
    np.testing.assert_allclose(counts / 1000, weights / np.sum(weights), atol=0.04)


@pytest.mark.parametrize(
    ("name", "value"),
    [("temperature", v) for v in (-1, np.nan, np.inf)]
    + [("top_k", v) for v in (0, 1.5)]
    + [("top_p", v) for v in (0, 1.1, np.nan)],
)
def test_bad_settings(name, value):
    with pytest.raises(UserError, match=name.replace("_", "-")):
        Sampler(**{name: value})
