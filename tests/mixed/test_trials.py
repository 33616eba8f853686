"""AR1 residuals and genotype by environment, against nlme and dense algebra."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from gpustat import InputError
from gpustat.mixed import AR1, Covariance, Genotypes, Model, Pedigree, likelihood_ratio_test
from tests.oracles import ftests
from tests.oracles.mixed import relationships
from tests.oracles.trials import gls, powers, same, trial_series
from tests.support import case, expected

pytestmark = pytest.mark.usefixtures("one_thread")
PLOTS = trial_series(3, sites=4).assign(w=lambda plots: 1 + plots.index % 3)
Y, SITES, LINES = PLOTS["y"].to_numpy(), *(PLOTS[name] for name in ("site", "line"))
AT_SITE = pd.get_dummies(SITES, dtype=float).to_numpy()
X = np.column_stack([np.ones(len(Y)), AT_SITE[:, 1:], PLOTS["x"]])
IDS, NUMBERS = [f"L{i}" for i in range(24)], LINES.str[1:].astype(int).to_numpy()
FIELD = AR1("row", "column", by="site")


def in_field(row, column):
    return same(SITES) * powers(row, PLOTS["row"]) * powers(column, PLOTS["column"])


def by_site(matrix, related=None):
    lines = same(LINES) if related is None else related[np.ix_(NUMBERS, NUMBERS)]
    return AT_SITE @ np.asarray(matrix) @ AT_SITE.T * lines


def assert_is_maximum(fit, covariance, at, X=X, y=Y):
    """The fit has the dense likelihood and effects, and no parameter has a slope."""
    restricted, at = fit.method == "REML", np.asarray(at, float)
    loglik, effects, errors, _ = gls(y, X, covariance(at), restricted)
    assert fit.converged
    assert fit.loglik == pytest.approx(loglik, abs=1e-7)
    assert_allclose(fit.fixed, np.column_stack([effects, errors.diagonal() ** 0.5]), 1e-6)
    for step in 1e-5 * np.eye(len(at)):
        up, down = (gls(y, X, covariance(at + s), restricted)[0] for s in (step, -step))
        assert abs(up - down) / 2e-5 < 5e-3


def scalars(fit):
    return [matrix.iloc[0, 0] for matrix in fit.variances.values()]


def relation(kind):
    rng = np.random.default_rng(0)
    if kind == "pedigree":
        sires, dams = (np.append([-1] * 8, first + rng.integers(4, size=16)) for first in (0, 4))
        names = np.array([*IDS, None])
        return Pedigree(IDS, names[sires], names[dams]), relationships(sires + 1, dams + 1)
    calls = rng.integers(3, size=(24, 15 if kind == "singular" else 200))
    centred, shares = calls - calls.mean(axis=0), calls.mean(axis=0) / 2
    matrix = centred @ centred.T / (2 * shares @ (1 - shares))
    return Covariance(matrix, IDS) if kind == "singular" else Genotypes(calls, IDS), matrix


@pytest.mark.parametrize("method", ["reml", "ml"])
def test_ovary_is_nlmes(method):
    answers, data = expected("mixed/ar1_ovary"), pd.read_csv(case("mixed/ar1_ovary") / "data.csv")
    model = Model(answers["formula"], data, residual=AR1("t", by="Mare"))
    fit, answers = getattr(model, method)(), answers["ML"] if method == "ml" else answers
    assert fit.loglik == pytest.approx(answers["loglik"], abs=1e-6)
    assert fit.autocorrelation["t"] == pytest.approx(answers["phi"], abs=1e-5)
    assert_allclose(fit.fixed.T, [list(answers[k].values()) for k in ("fixed", "fixed_se")], 1e-5)
    modes = answers["conditional_modes"]["Mare"]["modes"]
    assert_allclose(fit.random["Mare"].iloc[:5], modes, 1e-4)


@pytest.mark.parametrize(
    ("times", "correlation"),
    [([1, 2, 3, 6, 7, 9], -0.6), ([0, 7, 14, 35, 42], 0.9), ([0, 0.3, 1.1, 1.2, 4], 0.5)],
)
def test_gaps_in_time_count_as_steps(times, correlation):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"id": np.repeat(range(30), len(times)), "t": times * 30})
    data = data.sample(frac=0.8, random_state=1)

    def covariance(at):
        return at[0] * same(data["id"]) * powers(at[1], data["t"])

    y = np.linalg.cholesky(covariance([2, correlation])) @ rng.normal(size=len(data))
    fit = Model("y ~ 1", data.assign(y=y), residual=AR1("t", by="id")).reml()
    at = [*scalars(fit), *fit.autocorrelation]
    assert_is_maximum(fit, covariance, at, np.ones((len(y), 1)), y)
    dates = data.assign(y=y, t=pd.Timestamp("2020-02-20") + pd.to_timedelta(data["t"], "D"))
    for frame in dates, dates.astype({"t": str}):
        dated = Model("y ~ 1", frame, residual=AR1("t", by="id")).reml()
        assert dated.loglik == pytest.approx(fit.loglik)


@pytest.mark.parametrize("method", ["reml", "ml"])
def test_a_field_with_lost_plots_weights_and_slopes(method):
    model = Model("y ~ site + x + (x | line)", PLOTS, residual=FIELD, weights="w")
    fit, Z, roots = getattr(model, method)(), X[:, [0, -1]], PLOTS["w"].to_numpy() ** -0.5
    variances, axes = np.linalg.eigh(fit.variances["line"])

    def covariance(at):
        half = Z @ at[3:].reshape(2, 2)
        return half @ half.T * same(LINES) + at[0] * in_field(*at[1:3]) * np.outer(roots, roots)

    at = [scalars(fit)[1], *fit.autocorrelation, *(axes * variances.clip(0) ** 0.5).ravel()]
    assert_is_maximum(fit, covariance, at)
    assert fit.n_parameters == 5 + 3 + 3


def test_each_site_has_its_own_variance_and_correlations():
    fit = Model("y ~ site + x + (1 | line)", PLOTS, residual=FIELD, residual_by="site").reml()

    def covariance(at):
        variances, rows, columns = at[1:].reshape(3, 4) @ AT_SITE.T
        return at[0] * same(LINES) + variances * in_field(rows, columns)

    assert_is_maximum(fit, covariance, [*scalars(fit), *fit.autocorrelation])
    assert list(fit.autocorrelation["row"].index) == ["S00", "S01", "S02", "S03"]
    shared = AR1("row", "column", by="site", shared=True)
    smaller = Model("y ~ site + x + (1 | line)", PLOTS, residual=shared, residual_by="site").reml()
    assert likelihood_ratio_test(smaller, fit).df == 6


def test_errors_and_tests_allow_for_the_correlations():
    fit = Model("y ~ site + x + (1 | line)", PLOTS, residual=FIELD).reml()
    at, steps = np.array([*scalars(fit), *fit.autocorrelation]), 1e-4 * np.eye(4)

    def covariance(at):
        return at[0] * same(LINES) + at[1] * in_field(*at[2:])

    def differences(function, at=at):
        return np.array([function(at + step) - function(at - step) for step in steps]) / 2e-4

    changes, (_, _, errors, P) = differences(covariance), gls(Y, X, covariance(at))
    average = (changes @ P @ Y) @ P @ (changes @ P @ Y).T / 2
    assert_allclose(fit.autocorrelation_se, np.linalg.inv(average).diagonal()[2:] ** 0.5, 1e-4)
    columns = ["estimate", "se", "df"]
    adjusted = ftests.kenward_roger(Y, X, covariance(at), changes)
    hessian = differences(lambda at: differences(lambda at: gls(Y, X, covariance(at))[0], at))
    gradients = differences(lambda at: gls(Y, X, covariance(at))[2].diagonal())
    spread = (gradients * np.linalg.solve(-hessian, gradients)).sum(axis=0)
    assert_allclose(fit.tests()["df"], 2 * errors.diagonal() ** 2 / spread, 1e-3)
    assert_allclose(fit.tests("kenward-roger")[columns], adjusted, 1e-3)


@pytest.mark.parametrize("kind", ["pedigree", "genotypes", "singular"])
@pytest.mark.parametrize("residual", [None, FIELD])
def test_a_relation_within_each_environment(kind, residual):
    source, K = relation(kind)
    formula = "y ~ site + x + (1 | K(line)) + (1 | K(line):site)"
    model = Model(formula, PLOTS, relations={"K": source}, residual=residual)
    fit = model.reml()

    def covariance(at):
        errors = in_field(*at[3:]) if residual else np.eye(len(Y))
        return by_site(at[0] ** 2 + at[1] ** 2 * np.eye(4), K) + at[2] ** 2 * errors

    at = np.append(np.sqrt(scalars(fit)), fit.autocorrelation)
    assert_is_maximum(fit, covariance, at)
    P, labels = gls(Y, X, covariance(at))[3], LINES + ":" + SITES
    shared = by_site(at[1] ** 2 * np.eye(4), K)
    assert_allclose(fit.random["K(line):site"].loc[labels, "Intercept"], shared @ P @ Y, atol=1e-7)
    pev = (shared - shared @ P @ shared).diagonal()
    assert_allclose(fit.pev("K(line):site").loc[labels, "Intercept"], pev, atol=1e-7)
    given = fit.variances | ({"autocorrelation": fit.autocorrelation} if residual else {})
    assert_allclose(model.blup(given).predict(PLOTS), fit.fitted, 1e-6)


@pytest.mark.parametrize(
    ("factors", "kind", "residual"),
    [
        (0, None, None),
        (0, "pedigree", FIELD),
        (1, None, FIELD),
        (1, "genotypes", None),
        (2, "singular", FIELD),
        (2, "pedigree", None),
    ],
)
def test_diagonal_and_factor_analytic_covariances(factors, kind, residual):
    (source, K), name = relation(kind) if kind else (None, None), "K(line)" if kind else "line"
    term = f"fa(0 + site | {name}, {factors})" if factors else f"diag(0 + site | {name})"
    model = Model(f"y ~ site + x + {term}", PLOTS, relations={"K": source}, residual=residual)
    fit = model.reml()
    table = (
        fit.loadings[name] if factors else pd.DataFrame({"specific": np.diag(fit.variances[name])})
    )

    def genetic(at):
        loadings = at[5 : 5 + 4 * factors].reshape(4, factors)
        return np.diag(at[1:5] ** 2) + loadings @ loadings.T

    def covariance(at):
        return by_site(genetic(at), K) + at[0] * (
            in_field(*at[-2:]) if residual else np.eye(len(Y))
        )

    loadings = table.iloc[:, :factors].to_numpy().ravel()
    at = np.array([scalars(fit)[1], *table["specific"] ** 0.5, *loadings, *fit.autocorrelation])
    assert_is_maximum(fit, covariance, at)
    assert_allclose(fit.variances[name], genetic(at), atol=1e-12)
    assert fit.n_parameters == 6 + [4, 8, 10][factors] + 2 * bool(residual)
    P, shared = gls(Y, X, covariance(at))[3], by_site(genetic(at), K)
    for copy in fit, pickle.loads(pickle.dumps(fit)):
        pev = (copy.pev(name).loc[LINES].to_numpy() * AT_SITE).sum(axis=1)
        assert_allclose(pev, (shared - shared @ P @ shared).diagonal(), atol=1e-7)
        assert copy.tests()["df"].between(2, len(Y)).all()
    given = fit.variances | ({"autocorrelation": fit.autocorrelation} if residual else {})
    assert_allclose(model.blup(given).random[name], fit.random[name], atol=1e-5)


def test_factors_across_traits_are_those_across_sites():
    means = PLOTS.groupby(["line", "site"], as_index=False)["y"].mean()
    long = Model("y ~ 0 + site + fa(0 + site | line)", means).reml(fixed={"residual": 0.2})
    wide = means.pivot_table("y", "line", "site").reset_index()
    model = Model("S00 + S01 + S02 + S03 ~ fa(1 | line)", wide)
    fit = model.reml(fixed={"residual": 0.2 * np.eye(4)})
    assert fit.loglik == pytest.approx(long.loglik, abs=1e-6)
    assert_allclose(fit.loadings["line"], long.loadings["line"], atol=1e-3)


def test_hard_fits_end_on_a_boundary():
    rng = np.random.default_rng(2)
    offsets = rng.normal(size=100)[SITES.str[1:].astype(int) * 10 + PLOTS["column"]]
    flat = Model("y ~ 1", PLOTS.assign(y=offsets), residual=FIELD).reml()
    assert flat.converged
    assert "autocorrelation" in flat.boundary
    assert flat.autocorrelation["row"] > 0.998
    assert np.isnan(flat.autocorrelation_se["row"])
    within = Y - PLOTS.groupby(["site", "line"])["y"].transform("mean")
    plots = PLOTS.assign(y=np.where(SITES == "S01", within, Y))
    for term in "diag(0 + site | line)", "fa(0 + site | line, 2)":
        fit = Model(f"y ~ site + {term}", plots).reml()
        assert fit.converged
        assert fit.boundary == ("line",)
        assert fit.variances["line"].iloc[1, 1] < 1e-3


def test_simulated_residuals_have_the_covariance():
    model = Model("y ~ (1 | line)", PLOTS, residual=FIELD, weights="w")
    given = {"line": 0.5, "residual": 2, "autocorrelation": {"column": -0.4, "row": 0.7}}
    y, roots = model.simulate(given, count=4000, rng=1), PLOTS["w"].to_numpy() ** -0.5
    V = 0.5 * same(LINES) + 2 * in_field(0.7, -0.4) * np.outer(roots, roots)
    whitened = np.linalg.solve(np.linalg.cholesky(V), y.T)
    assert_allclose(np.cov(whitened), np.eye(len(V)), atol=0.1)
    fits = model.reml_many(y[:3], fixed={"autocorrelation": {"row": 0.7}})
    single = model.with_response(y[2]).reml(fixed={"autocorrelation": [0.7, np.nan]})
    assert_allclose(fits.autocorrelation[2], single.autocorrelation)
    assert (fits.to_frame()["autocorrelation[row]"] == fits.autocorrelation[:, 0]).all()
    assert single.autocorrelation["row"] == 0.7
    assert model.simulate(single, rng=1).y.shape == (len(Y), 1)


def test_likelihood_ratios_and_profiles():
    formula = "y ~ site + x + (1 | line)"
    model = Model(formula, PLOTS, residual=FIELD)
    full, plain = model.reml(), Model(formula, PLOTS).reml()
    rows = Model(formula, PLOTS, residual=AR1("row", by=["site", "column"])).reml()
    assert model.reml(fixed={"autocorrelation": 0}).loglik == pytest.approx(plain.loglik)
    assert [likelihood_ratio_test(small, full).df for small in (plain, rows)] == [2, 1]
    with pytest.raises(InputError, match="not nested"):
        likelihood_ratio_test(rows, Model(formula, PLOTS, residual_by="site").reml())
    one, two = (Model(f"y ~ site + x + fa(0 + site | line, {r})", PLOTS).reml() for r in (1, 2))
    assert [likelihood_ratio_test(small, two).df for small in (one, plain)] == [2, 9]
    for limit in full.intervals().loc["variance", "line"].iloc[0, 1:]:
        drop = full.loglik - model.reml(fixed={"line": limit}).loglik
        assert 2 * drop == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-3)


def test_line_mean_heritability():
    formula = "y ~ site + (1 | line) + (1 | line:site) + (1 | site:row)"
    variances = {"line": 1, "line:site": 0.5, "site:row": 9, "residual": 2}
    fit, groups = Model(formula, PLOTS[:120]).blup(variances), PLOTS[:120].groupby("line")["site"]
    answer = 1 / (1 + 0.5 / stats.hmean(groups.nunique()) + 2 / stats.hmean(groups.size()))
    assert fit.line_mean_heritability("line") == pytest.approx(answer)
    model = Model("y ~ site + (0 + site | line)", PLOTS[:120])
    fit = model.blup({"line": 1 + 0.5 * np.eye(4), "residual": 2})
    assert fit.line_mean_heritability("line") == pytest.approx(answer)
    source, K = relation("genotypes")
    model = Model("y ~ site + x + (1 | K(line))", PLOTS, relations={"K": source}, residual=FIELD)
    fit = model.blup({"K(line)": 0.5, "residual": 1, "autocorrelation": [0.6, 0.3]})
    P, shared = gls(Y, X, by_site(np.full((4, 4), 0.5), K) + in_field(0.6, 0.3))[3], K[NUMBERS] / 2
    centring = np.eye(24) - 1 / 24
    answer = np.trace(centring @ shared.T @ P @ shared) / np.trace(centring @ K / 2)
    assert fit.line_mean_heritability("K(line)", "cullis") == pytest.approx(answer)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"residual": AR1("row", by="site")}, "same site and row"),
        ("y ~ x", {"residual": AR1("line", by="site")}, "not a finite number"),
        ("y ~ x", {"residual": "ar1"}, "mixed.AR1"),
        ("y ~ x", {"residual": FIELD, "residual_by": "w"}, "w varies among"),
        ("y + x ~ 1", {"residual": FIELD}, "one trait"),
        ("w ~ x", {"residual": FIELD, "family": "threshold"}, "linear models"),
        ("y ~ fa(0 + site | line, 4)", {}, "fewer factors"),
        ("y ~ ar1(0 + row | site)", {}, "mixed.AR1"),
    ],
)
def test_unsuitable_models_are_refused(formula, options, message):
    with pytest.raises(InputError, match=message):
        Model(formula, PLOTS, **options)


def test_nothing_ignores_a_structure():
    relations = {"K": relation("genotypes")[0]}
    model = Model("y ~ (1 | K(line))", PLOTS, relations=relations, residual=FIELD)
    fit, factors = model.reml(), Model("y ~ fa(0 + site | line)", PLOTS)
    for call in (
        model.gibbs,
        model.cross_validate,
        fit.scan,
        lambda: model.scan_many([Y]),
        lambda: model.reml(method="stochastic"),
        lambda: fit.pev("K(line)", method="sampled"),
        lambda: model.blup(fit.variances),
        factors.gibbs,
        lambda: factors.reml(method="stochastic"),
    ):
        with pytest.raises(InputError, match=r"AR1|fa\(|factor-analytic"):
            call()
