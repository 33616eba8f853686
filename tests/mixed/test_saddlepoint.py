"""The tails of sums of binomial counts."""

import numpy as np
import pytest
from scipy import optimize, special, stats

from gpustat._backend.arrays import to_host
from gpustat._backend.device import use
from gpustat.mixed._inference.association.binary import equivalent_deviates
from gpustat.mixed._kernels.saddlepoint.twins import KERNELS
from tests.mixed.cases import assert_close


def solve(*arrays):
    with use(None) as device:
        return to_host(KERNELS.on(device).solve(*device.put_all(list(map(np.asarray, arrays)))))


def by_root_finding(x, means, trials, deviate):
    def tilted(t):
        return special.expit(special.logit(means) + t * x)

    target = deviate * np.sqrt(trials * means * (1 - means) @ x**2)
    t = optimize.brentq(lambda t: trials * x @ (tilted(t) - means) - target, 0, 1e5, xtol=1e-14)
    cumulant = trials @ (np.logaddexp(np.log1p(-means), np.log(means) + t * x) - t * x * means)
    return 2 * (t * target - cumulant), t**2 * (trials * x**2 @ (tilted(t) * (1 - tilted(t))))


@pytest.mark.parametrize("records", [61, 700])
def test_saddlepoints_are_the_roots_of_the_cumulants_slope(device, records):
    rng = np.random.default_rng(records)
    means, trials = rng.beta(1, 30, records), rng.integers(1, 4, records).astype(float)
    columns = rng.binomial(2, [[0.04], [0.1], [0.5]], (3, records)) * 1.0
    columns = (columns - columns.mean(axis=1, keepdims=True)) * [[1], [1e3], [1e-2]]
    deviates = [6.0, 2.0, 3.0]
    wanted = [
        [by_root_finding(sign * x, means, trials, deviate) for sign in (1, -1)]
        for x, deviate in zip(columns, deviates, strict=True)
    ]
    assert_close(solve(columns, means, trials, deviates) / wanted, np.ones((3, 2, 2)), 1e-6)


def test_the_p_value_follows_the_exact_one_where_the_normal_is_far_off(device):
    """Forty of 4,000 records carry the allele, 1% are cases, and 5 of those are carriers."""
    x, cases = (np.arange(4000) < 40) - 0.01, np.arange(200)
    scores = 0.99 * cases[:41, None] - 0.01 * cases
    chances = np.outer(stats.binom.pmf(cases[:41], 40, 0.01), stats.binom.pmf(cases, 3960, 0.01))
    # Between the counts of carriers, where the steps of the exact distribution do not matter.
    observed = 0.99 * 4.5 - 0.01 * 39.6
    exact, deviate = chances[abs(scores) >= observed].sum(), observed / np.sqrt(0.0099 * x @ x)
    corrected = equivalent_deviates(solve([x], np.full(4000, 0.01), np.ones(4000), [deviate]))
    assert 2 * stats.norm.sf(deviate) < exact / 1e4
    assert exact / 1.5 < 2 * stats.norm.sf(corrected[0]) < 1.5 * exact


def test_a_score_at_the_edge_of_its_range_has_the_chance_of_that_outcome(device):
    squares = solve([[1.0, 2, -1]], [0.1, 0.2, 0.3], np.ones(3), [50.0])
    extremes = 0.1 * 0.2 * 0.7 + 0.9 * 0.8 * 0.3
    assert 2 * stats.norm.sf(equivalent_deviates(squares)[0]) == pytest.approx(extremes, rel=1e-3)
