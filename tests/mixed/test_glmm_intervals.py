import numpy as np
import pandas as pd
import pytest

from gpustat.mixed import Covariance, Model
from tests.support import case

DATA = pd.read_csv(case("mixed/glmmtmb_designs") / "data.csv")


@pytest.mark.parametrize(
    ("formula", "family", "nodes"),
    [
        ("yes ~ x + (1 | A(g)) + (1 | h)", "binomial", 1),
        ("spread ~ (1 | h)", "negative_binomial", 5),
    ],
)
def test_a_profile_s_limits_lie_at_the_drop_in_likelihood(formula, family, nodes):
    model = Model(
        formula, DATA, relations={"A": Covariance(np.eye(20), range(1, 21))}, family=family
    )
    fit = model.ml(nodes=nodes)
    table = fit.intervals()
    assert (table["low"] <= table["estimate"]).all() & (table["estimate"] < table["high"]).all()
    for (term, _), row in table.loc["variance"].iterrows():
        for limit in row[["low", "high"]]:
            drop = 2 * (fit.loglik - model.ml(nodes=nodes, fixed={term: limit}).loglik)
            assert drop == pytest.approx(3.8415, abs=0.01) if limit else drop < 3.8415
    limits = fit.intervals(method="bootstrap", n_resamples=20, rng=1)
    assert (limits["low"] < table["estimate"]).all() & (table["estimate"] < limits["high"]).all()
