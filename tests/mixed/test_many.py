"""Many responses of one design, and their simulation."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import gpustat
from gpustat import DataWarning, InputError, datasets
from gpustat.mixed import Covariance, Model, Pedigree
from gpustat.mixed._inference.many import lanes_of
from tests.mixed.cases import assert_close, field_case, flock
from tests.oracles import mixed as dense

DATA, PARENTS = flock()
MARKERS = np.random.default_rng(1).normal(size=(40, 25))
KINSHIP = pd.DataFrame(MARKERS @ MARKERS.T / 10, PARENTS[0], PARENTS[0])
RELATIONS = {"A": Pedigree(*PARENTS), "K": Covariance(KINSHIP)}


def model_of(formula, data=DATA, **options):
    return Model(formula, data, relations=RELATIONS, **options)


def assert_as_single_fits(model, y, fits, **options):
    for row, response in enumerate(y):
        other = model.with_response(response)
        fit = other.reml(**options) if fits.method == "REML" else other.ml(**options)
        assert fits.loglik[row] == pytest.approx(fit.loglik, abs=1e-5)
        assert_allclose(fits.fixed[row], fit.fixed["estimate"], atol=1e-3)
        assert_allclose(fits.fixed_se[row], fit.fixed["se"], 2e-3)
        assert_allclose(fits.fixed_cov[row].diagonal(), fits.fixed_se[row] ** 2)
        for name, matrix in fit.variances.items():
            assert_allclose(fits.variances[name][row], matrix, 1e-2, 2e-3)
            assert fits.boundary[name][row] == (name in fit.boundary)


@pytest.mark.parametrize(
    "name", ["lme4_sleepstudy_slope", "lme4_penicillin_crossed", "lme4_dyestuff2_boundary"]
)
def test_reference_cases_in_any_units(name):
    model, answers = field_case(name)
    y = model._y[:, 0]
    fits = model.reml_many([y, 1e6 * y - 1e9])
    for term, matrix in answers["varcomp"].items():
        assert_close(fits.variances[term][0], matrix, 1e-4)
        assert_close(fits.variances[term][1] / 1e12, matrix, 1e-4)
        assert fits.boundary[term][0] == (not np.any(matrix))
    assert fits.loglik[0] == pytest.approx(model.reml().loglik, abs=1e-6)


@pytest.mark.parametrize("restricted", [True, False])
def test_against_dense_algebra(device, restricted):
    """Weighted, and with a singular relationship matrix beside another term."""
    model = model_of("y ~ x + C(sex) + (1 | K(id)) + (1 | day)", weights="w")
    y = model.simulate({"K(id)": 0.2, "day": 0.3, "residual": 1}, count=3, rng=1) + 50
    fits = (model.reml_many if restricted else model.ml_many)(y, device=device)
    design = np.column_stack([np.ones(100), DATA["x"], DATA["sex"]])
    day = DATA["day"].to_numpy()
    parts = np.array(
        [KINSHIP.loc[DATA["id"], DATA["id"]], day == day[:, None], np.diag(1 / DATA["w"])]
    )

    def solved(response, variances):
        inverse = np.linalg.inv(np.tensordot(variances, parts, 1))
        covariance = np.linalg.inv(design.T @ inverse @ design)
        fixed = covariance @ design.T @ inverse @ response
        errors, logs = response - design @ fixed, np.linalg.slogdet(inverse)[1]
        logs += restricted * np.linalg.slogdet(covariance)[1]
        constant = (100 - 3 * restricted) * np.log(2 * np.pi)
        return (logs - constant - errors @ inverse @ errors) / 2, fixed, covariance

    order = fits.effects.get_indexer(["Intercept", "x", "C(sex)[T.1]"])
    for row, response in enumerate(y):
        loglik, fixed, covariance = solved(
            response, [v[row].item() for v in fits.variances.values()]
        )
        assert fits.loglik[row] == pytest.approx(loglik, abs=1e-8)
        assert_allclose(fits.fixed[row, order], fixed, atol=1e-8)
        assert_allclose(fits.fixed_cov[row][np.ix_(order, order)], covariance, atol=1e-8)
    best = optimize.minimize(lambda roots: -solved(y[0], roots**2)[0], np.ones(3))
    assert fits.loglik[0] > -best.fun - 1e-6


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + (x | pen)",
        "y ~ 0 + (1 | pen/day)",
        "y ~ x + (1 | A(id)) + (1 | day)",
        "y ~ x + (x | A(id))",
        "y ~ x",
    ],
)
def test_the_kernels_find_what_single_fits_do(device, formula):
    model = model_of(formula)
    assert lanes_of(model._equations)
    y = model.simulate(model.reml(), count=3, rng=2)
    assert_as_single_fits(model, y, model.reml_many(y, device=device))


def test_nested_and_crossed_slopes_across_the_lanes_of_several_threads():
    model = model_of("y ~ x + (x | pen/sex) + (1 | day)")
    y = np.random.default_rng(5).normal(size=(37, 100)) + DATA["y"].to_numpy()
    with gpustat.config(threads=2):
        fits = model.ml_many(y)
    assert_allclose(fits.loglik[::-1], model.ml_many(y[::-1]).loglik, 0, 1e-9)
    singly = [model.with_response(response).ml().loglik for response in y[:6]]
    assert_allclose(fits.loglik[:6], singly, 0, 1e-5)


def test_a_balanced_design_gives_the_analysis_of_variance_at_any_ratio():
    rng, deviations = np.random.default_rng(0), np.array([0, 0.3, 1, 1e2, 1e4])[:, None, None]
    y = deviations * rng.normal(size=(5, 12, 1)) + rng.normal(size=(5, 12, 6))
    y[0] -= 0.9 * y[0].mean(axis=1, keepdims=True)
    model = Model("y ~ (1 | g)", {"g": np.arange(72) // 6, "y": y[1].ravel()})
    fits, within = model.reml_many(y.reshape(5, -1)), y.var(axis=2, ddof=1).mean(axis=1)
    between = y.mean(axis=2).var(axis=1, ddof=1) - within / 6
    assert_allclose(fits.variances["g"].ravel(), between.clip(0), 1e-3)
    assert_array_equal(fits.boundary["g"], between < 0)


def test_a_residual_can_vanish():
    lines = pd.DataFrame({"id": PARENTS[0], "y": MARKERS[:, 0]})
    related = KINSHIP + np.eye(40) / 10
    model = Model("y ~ (1 | K(id))", lines, relations={"K": Covariance(related)})
    fits = model.reml_many(MARKERS.T[:3])
    assert fits.boundary["residual"].all()
    assert (fits.variances["residual"] < 1e-5).all()


@pytest.mark.parametrize(
    ("formula", "options", "fixed"),
    [
        ("y + z ~ x + (1 | day)", {}, None),
        ("y ~ x + (1 | day)", {"residual_by": "sex"}, None),
        ("y ~ x + (x | day)", {}, {"day": [[np.nan, 0], [0, np.nan]]}),
    ],
)
def test_other_models_are_fitted_one_at_a_time(formula, options, fixed):
    model = model_of(formula, **options)
    y = model.simulate(model.reml(), count=2, rng=1)
    assert_as_single_fits(model, y, model.reml_many(y, fixed=fixed), fixed=fixed)


@pytest.mark.parametrize(
    "fixed",
    [
        {"residual": 2},
        {"A(id)": 0},
        {"day": [[0.4, -0.2], [-0.2, 0.1]]},
        {"A(id)": 0.3, "day": np.eye(2), "residual": 1.5},
    ],
)
def test_the_kernels_hold_whole_matrices(device, fixed, monkeypatch):
    monkeypatch.setattr("gpustat.mixed._results.fits._fit_one", None)
    model = model_of("y ~ x + (1 | A(id)) + (x | day)", weights="w")
    y = model.simulate({"A(id)": 1, "day": np.eye(2), "residual": 2}, count=2, rng=1)
    assert_as_single_fits(model, y, model.reml_many(y, fixed=fixed, device=device), fixed=fixed)


@pytest.mark.parametrize("fixed", [None, {"residual": 1}])
def test_each_response_has_its_own_status(device, fixed):
    with pytest.warns(DataWarning, match="depend on others"):
        model = model_of("y ~ x + I(2 * x) + (1 | day)", missing=-999)
    y = np.tile(DATA["y"], (5, 1))
    y[1, 7], y[2, 0], y[3], y[4, 1] = np.nan, np.inf, 3 + DATA["x"], -999
    with pytest.warns(DataWarning, match="3 of 5 responses .*not finite.*1 of 5"):
        fits = model.reml_many(y, fixed=fixed, device=device)
    assert list(fits.status) == ["ok", "not finite", "not finite", "constant", "not finite"]
    assert np.isnan(fits.to_frame().iloc[1:, :-2].to_numpy()).all()
    assert_as_single_fits(model, y[:1], fits, fixed=fixed)
    assert pickle.loads(pickle.dumps(fits)).to_frame().equals(fits.to_frame())


def test_responses_are_matched_to_the_records():
    data = DATA.set_axis([f"r{i}" for i in range(100)])
    model, columns = model_of("z ~ (x | day)", data), data[["z", "w"]]
    expected = model.reml_many(columns.dropna().to_numpy().T).loglik
    shuffled = columns.sample(frac=1, random_state=1)
    for given in columns.to_numpy().T, shuffled, shuffled.T, (shuffled[name] for name in columns):
        assert_allclose(model.reml_many(given).loglik, expected)
    frame = model.reml_many(shuffled.T).to_frame()
    assert list(frame.index) == ["z", "w"]
    assert {"se[Intercept]", "covariance[day: Intercept, x]", "variance[residual]"} < set(frame)
    assert model.reml_many([]).to_frame().shape == (0, frame.shape[1])
    for one in data["z"].to_numpy(), shuffled["z"], {"z": shuffled["z"]}:
        assert_allclose(model.reml_many(one).loglik, expected[:1])
    assert list(model.reml_many(dict(shuffled.items())).index) == ["z", "w"]
    assert len(model.reml_many(model.simulate(model.reml(), rng=1))) == 1
    for wrong in columns.to_numpy(), data["z"].to_numpy()[:7]:
        with pytest.raises(InputError, match="a row for each response"):
            model.reml_many(wrong)


def test_a_simulation_from_a_fit_has_its_mean_and_covariance_on_other_records():
    birds = datasets.bluetits()[0]
    formula = "tarsus ~ sex + center(hatchdate) + (1 | dam)"
    fit, few = Model(formula, birds).reml(), birds.iloc[::40]
    model = Model(formula, few)
    y = model.simulate(fit, count=20_000, rng=1)
    assert_allclose(y.mean(axis=0), fit.predict(few.assign(dam="new")), atol=0.03)
    dams, (between, within) = few["dam"].to_numpy(), (v.iloc[0, 0] for v in fit.variances.values())
    assert_allclose(np.cov(y.T), between * (dams == dams[:, None]) + within * np.eye(21), atol=0.04)
    shift = model.simulate(fit, rng=3).y - model.simulate(fit.variances, rng=3).y
    assert_allclose(shift["tarsus"], fit.predict(few.assign(dam="new")))


def test_a_simulation_from_a_fit_keeps_its_genetic_groups():
    ids, sires, dams = dense.random_pedigree(np.random.default_rng(3), 40)
    grouped = np.where(sires > 0, sires, 101 + ids % 2), np.where(dams > 0, dams, 101)
    relations = {"A": Pedigree(ids, *grouped, groups=[101, 102])}
    model = Model("y ~ 0 + x + (1 | A(id))", DATA.assign(y=DATA["y"] + 5), relations=relations)
    fit = model.blup({"A(id)": 0.5, "residual": 1})
    mean = model.simulate(fit, count=5000, rng=1).mean(axis=0)
    again = model.with_response(mean).blup(fit.variances).random["A(id)"]
    assert_allclose(again.loc[["101", "102"]], fit.random["A(id)"].loc[["101", "102"]], atol=0.1)


def test_incomplete_records_can_be_dropped():
    data = DATA.assign(pen=DATA["pen"].astype(str), dam=DATA["dam"].replace(0, np.nan))
    for row, (name, value) in enumerate([("x", np.nan), ("x", -999), ("pen", None), ("w", np.nan)]):
        data.loc[row, name] = value
    formula, options = (
        "y ~ scale(x) + (1 | pen) + (1 | A(id, dam))",
        {"weights": "w", "missing": -999},
    )
    with pytest.raises(InputError, match="drop_incomplete=True"):
        model_of(formula, data)
    model = model_of(formula, data, drop_incomplete=True, **options)
    given = {"pen": 1, "A(id, dam)": np.eye(2), "residual": 1}
    assert model.records == 96
    assert model.blup(given).loglik == model_of(formula, data[4:], **options).blup(given).loglik
    both = model_of(["y ~ x", "z ~ day"], data, missing=-999, drop_incomplete=True)
    assert list(both.describe()["count"]) == [98, data["z"].count()]
    with pytest.raises(InputError, match="no record of y has all of"):
        model_of("y ~ x", data.assign(x=np.nan), drop_incomplete=True)
