import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from gpustat._backend.jit import kernel
from gpustat._core.variates import gamma, normal, normal_between, source_of, uniform


@kernel
def draw(shape, low, high, out):
    for block in range(len(out)):
        source = source_of(block, 3, 5, 2027)
        out[block, 0], out[block, 1] = gamma(source, shape), normal(source)
        out[block, 2] = uniform(source)
        out[block, 3] = normal_between(low, high, out[block, 2])


@pytest.mark.parametrize(
    ("shape", "low", "high"),
    [(0.1, -np.inf, 0.3), (0.5, -1.0, 2.0), (1.0, 8.0, np.inf), (1e6, -20.0, -19.9)],
)
def test_draws_have_their_distributions(shape, low, high):
    draw(shape, low, high, out := np.empty((50_000, 4)))
    for draws, law in zip(out.T, (stats.gamma(shape), stats.norm(), stats.uniform()), strict=False):
        assert stats.kstest(draws, law.cdf).pvalue > 0.001
    assert abs(stats.spearmanr(out[:, :3]).statistic - np.eye(3)).max() < 0.02
    assert_allclose(out[:500, 3], stats.truncnorm(low, high).ppf(1 - out[:500, 2]), atol=1e-7)
