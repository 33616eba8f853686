"""The kernels that fit a GLMM to many responses."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gpustat import DataWarning, InputError
from gpustat.mixed import Model, Pedigree
from gpustat.mixed._results import fits as of_fits
from tests.kalman.test_ledger import counts_of
from tests.mixed.cases import flock
from tests.mixed.test_many import assert_as_single_fits
from tests.support import case, expected

pytestmark = pytest.mark.usefixtures("one_thread")

DATA, PARENTS = flock()
DATA = DATA.assign(count=np.arange(100) % 4, n=5)


@pytest.fixture
def kernels_only(monkeypatch):
    def refuse(work, count):
        assert not count, "some responses were fitted one at a time"

    monkeypatch.setattr(of_fits, "_one_at_a_time", refuse)


@pytest.mark.parametrize("name", ["binomial_cbpp", "poisson_offset_crossed_ships"])
@pytest.mark.usefixtures("kernels_only")
def test_reference_fits(name):
    answer = expected(folder := f"mixed/glmm_{name}")
    data = pd.read_csv(case(folder) / "data.csv")
    model = Model(answer["formula"], data, family=answer["family"])
    assert model.ml_many(model._y[:, 0]).loglik[0] == pytest.approx(answer["loglik"], abs=1e-3)


@pytest.mark.parametrize(
    ("formula", "options", "variances"),
    [
        ("count ~ x + offset(x / 2) + (x | day)", {"family": "poisson"}, {"day": np.eye(2) / 4}),
        (
            "cbind(count, n - count) ~ C(sex) + (1 | A(id)) + (1 | day)",
            {"family": "binomial", "weights": "w"},
            {"A(id)": 1, "day": 0},
        ),
        ("I(count > 1) ~ 0 + (1 | day)", {"family": "binomial", "link": "probit"}, {"day": 0.5}),
        ("I(count > 1) ~ x + (1 | day)", {"family": "binomial", "link": "cloglog"}, {"day": 0.3}),
        (
            "count ~ (1 | A(id, dam))",
            {"family": "negative_binomial"},
            {"A(id, dam)": np.eye(2) / 2, "theta": 8},
        ),
    ],
)
@pytest.mark.usefixtures("kernels_only")
def test_they_find_the_single_fits(device, formula, options, variances):
    model = Model(formula, DATA, relations={"A": Pedigree(*PARENTS)}, **options)
    y, fixed = (
        model.simulate(variances, count=2, rng=1),
        {"theta": 8} if "theta" in variances else {},
    )
    assert_as_single_fits(model, y, model.ml_many(y, fixed=fixed, device=device), fixed=fixed)


def test_each_response_has_its_own_status():
    with pytest.warns(DataWarning, match="depend on others"):
        model = Model("count ~ C(sex) + x + I(2 * x) + (1 | day)", DATA, family="poisson")
    y = model.simulate({"day": 0.3}, count=37, rng=1)
    y[0], y[1, 5], y[2, DATA["sex"] == DATA["sex"][0]] = 0, np.nan, 0
    with pytest.warns(DataWarning, match="separation"):
        fits = model.ml_many(y)
    assert list(fits.status) == ["constant", "not finite", "separated", *["ok"] * 34]
    assert np.isnan(fits.fixed[:2]).all()
    single = model.with_response(y[-1]).ml()
    assert_allclose(fits.fixed[-1], single.fixed["estimate"], atol=1e-4)
    assert_allclose(fits.fixed_cov[-1], single.fixed_cov, atol=1e-5)
    assert len(model.ml_many([])) == 0
    with pytest.raises(InputError, match=r"not a count .* row 7"):
        model.ml_many([y[3], y[4] - 0.5 * (DATA.index == 7)])


@pytest.mark.usefixtures("simulator")
def test_requests_to_a_gpu_do_not_grow_with_the_responses():
    model = Model("count ~ x + (1 | day)", DATA, family="poisson")
    y = model.simulate({"day": 0.3}, count=1, rng=1)
    few, more = (counts_of(lambda n=n: model.ml_many(y.repeat(n, axis=0))) for n in (1, 5))
    for kind in "launches", "waits":
        assert few[kind] == more[kind] <= 20
