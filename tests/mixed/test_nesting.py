"""The likelihood-ratio test takes fits that are nested, however they are spelt, and no others."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gpustat import InputError
from gpustat.mixed import Covariance, Model, Pedigree, likelihood_ratio_test
from tests.oracles import mixed as dense


@pytest.fixture(scope="module")
def fit():
    rng = np.random.default_rng(0)
    g, (x, z, y, t) = np.arange(240) // 8, rng.normal(size=(4, 240))
    y += rng.normal(size=30)[g] + x * rng.normal(size=30)[g]
    data = pd.DataFrame({"g": g + 1, "tag": g + 101, "x": x, "z": z, "y": y, "t": 1e6 * (t + y)})
    data = data.assign(h=g // 3, f=data.index % 3, w=rng.uniform(0.5, 2, 240))
    ids, sires, dams = dense.random_pedigree(rng, 30)
    relations = {
        "A": Pedigree(ids, sires, dams),
        "K": Covariance(dense.relationships(sires, dams), ids),
        "U": Pedigree(ids, sires, np.where(dams == 0, 99, dams), groups=[99]),
    }

    def fit(formula, fixed=None, A="A", **options):
        formula = formula if "~" in formula else f"y ~ {formula}"
        return Model(formula, data, relations={"A": relations[A]}, **options).ml(fixed=fixed)

    return lambda spec: fit(spec) if isinstance(spec, str) else fit(spec[0], **spec[1])


@pytest.mark.parametrize(
    ("small", "large", "df", "is_mixture"),
    [
        ("x + (1 | g)", "poly(x, 2) + (1 | tag)", 1, False),
        ("C(f == 0) + (1 | g)", "0 + C(f) + (1 | g)", 1, False),
        ("0 + (1 | g)", "(I(x + 2000) | g)", 3, True),
        ("(x || g)", "(x | g)", 1, False),
        (("(x | g)", {"fixed": {"g": [[np.nan, 0], [0, np.nan]]}}), "(x | g)", 1, False),
        (("(1 | g)", {"fixed": {"g": 0.5}}), "(1 | g)", 1, False),
        ("(1 | g)", ("(1 | g)", {"residual_by": "f"}), 2, False),
        (("1", {"weights": "w"}), ("(1 | g)", {"weights": "w"}), 1, True),
        ("(1 | A(g))", ("x + (1 | A(g))", {"A": "K"}), 1, False),
        (("(1 | A(g))", {"A": "U"}), ("x + (1 | A(g))", {"A": "U"}), 1, False),
        ("y + t ~ (1 | g)", "y + t ~ z + (1 | g)", 2, False),
    ],
)
def test_nested_fits(fit, small, large, df, is_mixture):
    small, large = fit(small), fit(large)
    test, statistic = likelihood_ratio_test(large, small), 2 * (large.loglik - small.loglik)
    assert (test.df, test.is_mixture) == (df, is_mixture)
    tails = [stats.chi2.sf(statistic, n) if n else 0 for n in (df, df - is_mixture)]
    assert test.pvalue == pytest.approx(np.mean(tails))


@pytest.mark.parametrize(
    ("small", "large", "message"),
    [
        ("z + (1 | g)", "x + I(x^2) + (1 | g)", "fixed effects that the larger lacks"),
        (("(1 | A(g))", {"A": "U"}), "x + z + (1 | A(g))", "fixed effects that the larger lacks"),
        ("(1 | h)", "x + (1 | g)", "no variances"),
        ("(z | g)", "x + (x + z || g)", "no variances"),
        ("(1 | g)", "x + (1 | A(g))", "no variances"),
        (("(1 | g)", {"weights": "w"}), "(x | g)", "no variances"),
        (("1", {"residual_by": "f"}), "x + (x | g)", "no variances"),
        ("(1 | g)", ("x + z + (1 | g)", {"fixed": {"g": 1}}), "no variances"),
        ("t + y ~ 1", "t + z ~ (1 | g)", "different records"),
    ],
)
def test_fits_that_are_not_nested(fit, small, large, message):
    with pytest.raises(InputError, match=message):
        likelihood_ratio_test(fit(small), fit(large))
