"""Score tests of binary traits and counts."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from gpustat import InputError
from gpustat.mixed import Genotypes, Model
from tests.mixed.cases import assert_close
from tests.mixed.test_saddlepoint import by_root_finding
from tests.mixed.test_scan import families
from tests.oracles import genomic

pytestmark = pytest.mark.usefixtures("one_thread")
# Each link's mean, its derivative, and the variance of one trial.
MODELS = {
    "logit": lambda eta: (p := special.expit(eta), p * (1 - p), p * (1 - p)),
    "probit": lambda eta: (p := special.ndtr(eta), stats.norm.pdf(eta), p * (1 - p)),
    "log": lambda eta: (np.exp(eta),) * 3,
}


def dense_scan(link, y, trials, X, K, Z):
    """The mode by Fisher scoring, and then each marker's effect and p-value."""
    eta = np.zeros(len(y))
    for _ in range(100):
        mean, derivative, variance = MODELS[link](eta)
        weights, working = trials * derivative**2 / variance, eta + (y / trials - mean) / derivative
        inverse = np.linalg.inv(K + np.diag(1 / weights))
        P = inverse - inverse @ X @ np.linalg.solve(X.T @ inverse @ X, X.T @ inverse)
        eta = working - P @ working / weights
    scores, variances = Z.T @ P @ working, (Z * (P @ Z)).sum(axis=0)
    deviates = abs(scores) / variances**0.5
    adjusted = Z - X @ np.linalg.solve(X.T * weights @ X, X.T * weights @ Z)
    pvalues = 2 * stats.norm.sf(deviates)
    for marker in np.flatnonzero((deviates > 2) & (link != "log")):
        x = adjusted[:, marker] * derivative / variance
        w, v = np.sqrt([by_root_finding(s * x, mean, trials, deviates[marker]) for s in (1, -1)]).T
        pvalues[marker] = stats.norm.sf(w + np.log(v / w) / w).sum()
    return scores / variances, pvalues


@pytest.mark.parametrize(("link", "loco"), [("logit", True), ("probit", False), ("log", False)])
def test_the_scan_is_that_of_dense_algebra(device, link, loco):
    rng, chromosomes = np.random.default_rng(1), np.arange(30) // 15 + 1
    calls = genomic.random_calls(rng, 60, 30, 0.02)
    calls[:2] = [[0], [2]]
    genotypes = Genotypes(calls, range(60), pd.DataFrame({"chromosome": chromosomes}))
    animal, trials = np.arange(80) % 60, np.ones(80) if link == "log" else rng.integers(1, 5, 80)
    Z, x = genomic.centred(calls)[animal], rng.normal(size=80)
    chance = special.expit(Z[:, 3] + Z[:, 20] + x / 2 - 1.5)
    y = rng.poisson(5 * chance) if link == "log" else rng.binomial(trials, chance)
    response, family = ("y", "poisson") if link == "log" else ("cbind(y, n - y)", "binomial")
    data, options = {"id": animal, "x": x, "y": y, "n": trials}, {"family": family, "link": link}
    model = Model(f"{response} ~ x + (1 | G(id))", data, relations={"G": genotypes}, **options)
    table = model.ml(fixed={"G(id)": 0.2}, device="cpu").scan(loco=loco, n_resamples=0).to_frame()
    assert table["statistic"].abs().max() > 2.5
    for is_on in (chromosomes == 1, chromosomes == 2):
        K = 0.2 * genomic.vanraden(calls[:, ~(is_on & loco)])[np.ix_(animal, animal)]
        effects, pvalues = dense_scan(link, y, trials, np.c_[np.ones(80), x], K, Z[:, is_on])
        assert_close(table["effect"][is_on], effects, 1e-5)
        assert_close(table["pvalue"][is_on] / pvalues, np.ones(15), 1e-4)


def test_one_case_in_a_hundred_gives_no_inflation_and_no_false_tail():
    """The liability is heritable, and the tested markers are unlinked to it, and often rare.

    The variance is given, since 20 cases say next to nothing about it.
    """
    _, genotypes = families(200, 10, 600)
    rng, pvalues, inflations = np.random.default_rng(2), [], []
    tested = Genotypes(rng.binomial(2, rng.uniform(0.02, 0.5, 6000), (2000, 6000)), genotypes.ids)
    for _ in range(3):
        values = genotypes.matvec(rng.normal(size=600))
        liability = 0.5 * values / values.std() + 0.87 * rng.normal(size=2000)
        data = {"id": genotypes.ids, "y": 1 * (liability > np.quantile(liability, 0.99))}
        model = Model("y ~ (1 | G(id))", data, relations={"G": genotypes}, family="binomial")
        scan = model.blup({"G(id)": 1}).scan(tested, n_resamples=0)
        pvalues.append(scan.pvalue)
        inflations.append(scan.inflation)
    assert np.mean(inflations) == pytest.approx(1, abs=0.05)
    assert np.mean(np.less(pvalues, 0.01)) == pytest.approx(0.01, abs=0.003)
    assert np.sum(np.less(pvalues, 1e-4)) <= stats.poisson.isf(0.01, 1.8)


def test_a_threshold_model_is_pointed_to_the_binomial():
    genotypes = Genotypes(np.eye(8), range(8))
    data = {"id": range(8), "y": [0, 1] * 4}
    model = Model("y ~ (1 | G(id))", data, relations={"G": genotypes}, family="threshold")
    with pytest.raises(InputError, match="family='binomial'"):
        model.blup({"G(id)": 1}).scan()
