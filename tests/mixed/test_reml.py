import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import gpustat
from gpustat import ConvergenceWarning, DataWarning, InputError, datasets
from gpustat.mixed import Model, Pedigree, likelihood_ratio_test
from tests.mixed.cases import (
    FIELD_DATA,
    assert_close,
    assert_predictions,
    field_case,
    reference_model,
)
from tests.oracles import mixed as dense
from tests.oracles import reml as dense_reml
from tests.support import expected

SLEEP = "lme4_sleepstudy_slope"
BOUNDARIES = {"milk_two_lactations_missing": ("A(id)",), "lme4_dyestuff2_boundary": ("Batch",)}


def estimates(fit):
    return fit.variance_table()["estimate"].to_numpy()


@pytest.mark.parametrize("name", FIELD_DATA)
def test_field_data(name):
    model, answers = field_case(name)
    fit = model.reml()
    assert (fit.method, fit.converged, fit.boundary) == ("REML", True, BOUNDARIES.get(name, ()))
    for term, value in answers["varcomp"].items():
        assert_allclose(fit.variances[term], np.atleast_2d(value), 1e-5)
    assert fit.loglik == pytest.approx(answers["loglik"], abs=1e-6)
    assert_predictions(fit.random.get, answers, "blup", 1e-5)
    assert_predictions(fit.pev, answers, "pev", 1e-5)
    assert_allclose(fit.fixed["se"], list(answers["fixed_se"].values()), 1e-5)
    for (term, i, j), value in answers["varcomp_se_AI"].items():
        if term in fit.boundary or not np.isnan(value):
            assert_allclose(fit.variance_se[term].iloc[i, j], value, 1e-4)
    if name == "milk_two_lactations_missing":
        assert fit.correlations("A(id)").iloc[0, 1] == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize("inbreeding", ["inbreeding_ignored", "with_inbreeding"])
@pytest.mark.parametrize("weighting", ["unweighted", "weighted"])
def test_the_blupf90_tutorial(inbreeding, weighting):
    answer = expected("mixed/blupf90_tutorial_aireml")["own_single_trait"][
        f"{inbreeding}_{weighting}"
    ]
    fit = reference_model(
        "blupf90_tutorial_aireml",
        "y1 ~ C(farm) + C(sex) + C(year) + (1 | A(id))",
        {"use_inbreeding": inbreeding == "with_inbreeding"},
        weights="weight" if weighting == "weighted" else None,
        missing=0,
    ).reml()
    assert_allclose(estimates(fit), [answer["var_a"], answer["var_e"]], 1e-5)
    assert fit.loglik == pytest.approx(-answer["minus2loglik"] / 2, abs=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_no_general_optimiser_beats_it_on_small_random_models(seed):
    """Two traits with missing values. Most of these optima lie on some boundary."""
    rng, size, restricted = np.random.default_rng(seed), 45, seed % 3 > 0
    ids, sires, dams = dense.random_pedigree(rng, 20)
    animal, pen = rng.integers([[20], [5]], size=(2, size))
    y = rng.normal(size=(2, size)) + 0.6 * rng.normal(size=(2, 20))[:, animal]
    y[1, rng.random(size) < 0.2] = np.nan
    data = {"id": animal + 1, "pen": pen, "a": y[0], "b": y[1]}
    model = Model(
        ["a ~ (1 | A(id)) + (1 | pen)", "b ~ (1 | A(id))"],
        data,
        relations={"A": Pedigree(ids, sires, dams)},
    )
    fit = model.reml() if restricted else model.ml()

    seen, A = ~np.isnan(y.ravel()), dense.relationships(sires, dams)[animal][:, animal]
    X = np.kron(np.eye(2), np.ones((size, 1)))[seen]

    def loglik(G, pens, R):
        V = (
            np.kron(G, A)
            + np.kron(np.diag([pens.item(), 0]), pen == pen[:, None])
            + np.kron(R, np.eye(size))
        )
        return dense_reml.loglik(y.ravel()[seen], X, V[seen][:, seen], restricted)

    def loss(roots):
        G, R = roots[:4].reshape(2, 2), roots[5:].reshape(2, 2)
        return -loglik(G @ G.T, roots[4] ** 2, R @ R.T)

    assert fit.converged
    assert fit.loglik == pytest.approx(
        loglik(*(frame.to_numpy() for frame in fit.variances.values())), abs=1e-8
    )
    assert fit.loglik > -optimize.minimize(loss, [0.5, 0, 0, 0.5, 0.5, 1, 0, 0, 1]).fun - 1e-6


@pytest.mark.parametrize("ratio", [1e-2, 1, 1e4, 1e8])
def test_a_balanced_design_gives_the_analysis_of_variance_at_any_ratio(ratio):
    rng = np.random.default_rng(1)
    y = rng.normal(size=(30, 1)) * ratio**0.5 + rng.normal(size=(30, 200))
    fit = Model("y ~ (1 | g)", {"y": y.ravel(), "g": np.repeat(range(30), 200)}).reml()
    within = y.var(axis=1, ddof=1).mean()
    assert (fit.converged, fit.boundary) == (True, ())
    assert_allclose(estimates(fit), [y.mean(axis=1).var(ddof=1) - within / 200, within], 1e-5)


def test_a_heritability_of_one_finishes_on_the_boundary():
    ids, sires, dams = dense.random_pedigree(np.random.default_rng(0), 120)
    smooth = dense.relationships(sires, dams) @ np.random.default_rng(1).normal(size=120)
    fit = Model(
        "y ~ (1 | A(id))", {"y": smooth, "id": ids}, relations={"A": Pedigree(ids, sires, dams)}
    ).reml()
    assert (fit.converged, fit.boundary) == (True, ("residual",))
    assert fit.heritability("A(id)") == pytest.approx(1, abs=1e-3)


def test_the_units_of_traits_and_covariates_do_not_matter(tits):
    formula = "tarsus + back ~ sex + (1 | A(animal)) + (1 | fosternest)"
    usual = tits(formula).reml()
    other = tits(
        formula, tarsus=lambda d: 1e9 * d["tarsus"] + 1e12, back=lambda d: 1e-9 * d["back"]
    ).reml()
    assert_allclose(
        other.variances["A(animal)"] / np.outer([1e9, 1e-9], [1e9, 1e-9]),
        usual.variances["A(animal)"],
        1e-7,
    )
    assert_allclose(other.heritability_se("A(animal)"), usual.heritability_se("A(animal)"), 1e-7)
    days = reference_model(SLEEP, "Reaction ~ Days + (Days | Subject)").reml()
    years = reference_model(SLEEP, "Reaction ~ Days + (I(2000 + Days / 365) | Subject)").reml()
    assert years.loglik == pytest.approx(days.loglik, abs=1e-7)


def test_errors_of_heritabilities_and_correlations_match_their_sampling_spread():
    rng = np.random.default_rng(0)
    model = Model("a + b ~ (1 | g)", {"a": 0.0, "b": 0.0, "g": np.repeat(range(200), 4)})
    variances = {"g": [[1, 0.5], [0.5, 1]], "residual": [[1, 0.2], [0.2, 2]]}
    fits = [model.with_response(model.simulate(variances, rng=rng)).reml() for _ in range(100)]
    values = [(fit.heritability("g")["b"], fit.correlations("g").iloc[0, 1]) for fit in fits]
    errors = [(fit.heritability_se("g")["b"], fit.correlation_se("g").iloc[0, 1]) for fit in fits]
    assert_allclose(np.mean(values, axis=0), [1 / 3, 0.5], atol=0.025)
    assert_allclose(np.mean(errors, axis=0), np.std(values, axis=0), 0.22)


def test_held_entries_stay_and_the_rest_is_optimised():
    slopes = reference_model(SLEEP, "Reaction ~ Days + (Days | Subject)")
    separate = reference_model(SLEEP, "Reaction ~ Days + (Days || Subject)").reml()
    held = slopes.reml(fixed={"Subject": [[np.nan, 0], [0, np.nan]]})
    assert_allclose(estimates(held), np.insert(estimates(separate), 1, 0), 1e-5)
    assert np.isnan(held.variance_se["Subject"].iloc[0, 1])
    assert held.aic == pytest.approx(separate.aic)
    none = slopes.reml(fixed={"Subject": 0})
    assert none.loglik == pytest.approx(reference_model(SLEEP, "Reaction ~ Days").reml().loglik)
    assert slopes.reml(fixed=held.variances).loglik == pytest.approx(held.loglik)
    assert_allclose(estimates(slopes.reml(start=held.variances)), estimates(slopes.reml()), 1e-5)


def test_a_residual_covariance_that_no_record_informs_is_held_at_zero(tits):
    by_sex = {sex: lambda d, sex=sex: d["tarsus"].where(d["sex"] == sex) for sex in ("Fem", "Male")}
    fit = tits("Fem + Male ~ (1 | A(animal))", **by_sex).reml()
    assert fit.converged
    assert fit.variances["residual"].iloc[0, 1] == 0


def test_residual_classes_without_random_terms_are_the_sample_variances():
    data = datasets.bluetits()[0]
    fit = Model("tarsus ~ sex", data, residual_by="sex").reml()
    assert list(fit.variances) == ["residual[Fem]", "residual[Male]", "residual[UNK]"]
    assert_allclose(estimates(fit), data.groupby("sex")["tarsus"].var(), 1e-6)


@pytest.mark.parametrize("heritable", [0, 1])
def test_groups_are_fixed_effects_of_their_share_of_genes(heritable):
    rng = np.random.default_rng(1)
    ids, sires, dams = dense.random_pedigree(rng, 150)
    share = np.zeros(151)
    for i, sire, dam in zip(ids, sires, dams, strict=True):
        share[i] = (share[sire] + (share[dam] if dam else 1)) / 2
    root = np.linalg.cholesky(dense.relationships(sires, dams))
    data = {
        "id": ids,
        "share": share[1:],
        "y": 3 * share[1:] + heritable * root @ rng.normal(size=150) + rng.normal(size=150),
    }
    grouped = Pedigree(ids, sires, np.where(dams, dams, -1), groups=[-1])
    fit = Model("y ~ (1 | A(id))", data, relations={"A": grouped}).reml()
    reference = Model(
        "y ~ share + (1 | A(id))", data, relations={"A": Pedigree(ids, sires, dams)}
    ).reml()
    assert (fit.converged, fit.boundary) == (True, reference.boundary)
    assert_allclose(estimates(fit), estimates(reference), 1e-3)
    assert fit.loglik == pytest.approx(reference.loglik, abs=1e-5)
    assert fit.random["A(id)"].loc["-1"].item() == pytest.approx(
        reference.fixed.loc["share", "estimate"], 1e-5
    )


def test_terms_that_cannot_be_told_apart_are_named(tits):
    with pytest.warns(DataWarning, match="cannot tell apart the variances of animal, residual"):
        fit = tits("tarsus ~ (1 | animal) + (1 | dam)").reml()
    assert fit.variance_table()["se"].isna().tolist() == [True, False, True]


def test_likelihood_ratio_tests():
    formulas = (
        "Days + (Days | Subject)",
        "Days + (Days || Subject)",
        "Days + (1 | Subject)",
        "Days",
        "(1 | Subject)",
    )
    full, separate, intercepts, plain, flat = (
        reference_model(SLEEP, f"Reaction ~ {f}") for f in formulas
    )
    slope = likelihood_ratio_test(full.reml(), intercepts.reml())
    assert (slope.df, slope.is_mixture) == (2, True)
    assert slope.pvalue == pytest.approx(stats.chi2.sf(slope.statistic, [1, 2]).mean())
    variance = likelihood_ratio_test(plain.reml(), intercepts.reml())
    assert variance.pvalue == pytest.approx(stats.chi2.sf(variance.statistic, 1) / 2)
    assert not likelihood_ratio_test(full.reml(), separate.reml()).is_mixture
    days = likelihood_ratio_test(intercepts.ml(), flat.ml())
    assert (days.df, days.is_mixture) == (1, False)
    assert intercepts.ml().aic == pytest.approx(8 - 2 * intercepts.ml().loglik)
    squared = reference_model(SLEEP, "Reaction ~ I(Days ** 2) + (Days | Subject)")
    logged = reference_model(SLEEP, "log(Reaction) ~ Days + (Days | Subject)")
    for first, second, message in [
        (intercepts.reml(), flat.reml(), "different fixed effects"),
        (intercepts.reml(), squared.reml(), "different fixed effects"),
        (intercepts.reml(), full.ml(), "both by ML"),
        (intercepts.reml(), logged.reml(), "different records"),
        (full.reml(), full.reml(), "not nested"),
    ]:
        with pytest.raises(InputError, match=message):
            likelihood_ratio_test(first, second)


def test_a_variance_at_zero_has_a_p_value_of_one():
    batches, plain = (
        reference_model("lme4_dyestuff2_boundary", f"Yield ~ {f}").reml()
        for f in ("(1 | Batch)", "1")
    )
    assert likelihood_ratio_test(batches, plain).pvalue == 1
    assert batches.heritability("Batch") == 0


def check_stochastic_against_exact(name, device):
    model, _ = field_case(name)
    exact, fit = model.reml(), model.reml(method="stochastic", rng=1)
    table = fit.variance_table()
    assert (fit.converged, fit.device, exact.device) == (True, device, "cpu")
    assert not (table["monte_carlo_error"] > table["se"] / 4).any()
    assert not (abs(table["estimate"] - estimates(exact)) > 4 * table["monte_carlo_error"]).any()
    assert exact.loglik - 0.5 < fit.loglik <= exact.loglik + 1e-6
    assert_allclose(
        estimates(fit), estimates(model.reml(method="stochastic", rng=fit.seed, device="cpu")), 1e-3
    )


@pytest.mark.parametrize("name", [SLEEP, "lme4_dyestuff2_boundary"])
def test_stochastic_reml_agrees_within_its_monte_carlo_error(device, name):
    check_stochastic_against_exact(name, device)


@pytest.mark.parametrize("name", ["bluetit_animal", "milk_two_lactations_missing"])
def test_stochastic_reml_with_pedigrees(real_device, name):
    check_stochastic_against_exact(name, real_device)


def test_the_reported_monte_carlo_error_is_the_spread_over_seeds(tits):
    model = tits()
    tables = [model.reml(method="stochastic", rng=seed).variance_table() for seed in range(25)]
    spread = np.std([table["estimate"] for table in tables], axis=0)
    assert_allclose(np.mean([table["monte_carlo_error"] for table in tables], axis=0), spread, 0.45)


def test_a_large_model_takes_the_sparse_route_and_checks_memory_first():
    herd = datasets.dairy(20_000)
    model = Model(herd.formula, herd.data, relations={"A": herd.pedigree})
    assert model.records > 32_768
    fit = model.reml()
    assert fit.method == "REML"
    assert (abs(estimates(fit) - [0.3, 0.2, 0.5]) < 3 * fit.variance_table()["se"]).all()
    assert_close(model.blup(fit.variances).random["A(id)"], fit.random["A(id)"], 1e-6)
    with gpustat.config(memory="30MB"):
        with pytest.raises(InputError, match="method='stochastic'"):
            model.reml(method="exact")
        other = model.reml(rng=1)
        assert other.method == "stochastic REML"
        assert np.isnan(other.loglik)
        assert other.fixed["se"].isna().all()
        assert other.pev("id", n_resamples=8).attrs["method"] == "sampled"


def test_stopping_short_is_reported_and_a_fit_pickles(tits):
    with pytest.warns(ConvergenceWarning, match="stopped short"):
        fit = tits().reml(max_iter=1)
    assert not fit.converged
    pd.testing.assert_frame_equal(
        pickle.loads(pickle.dumps(fit)).pev("fosternest"), fit.pev("fosternest")
    )


def test_the_plot_shows_every_level_in_rank_order(tits):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    fit = tits().reml()
    line = fit.plot("fosternest", figure.subplots()).lines[0]
    assert_allclose(line.get_ydata(), fit.random["fosternest"]["Intercept"].sort_values()[::-1])


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("tarsus ~ (1 | dam)", {"method": "em"}, "method"),
        ("tarsus ~ (1 | dam)", {"fixed": {"sire": 1}}, "some of the keys"),
        ("tarsus ~ (back | dam)", {"fixed": {"dam": [[0, np.nan], [np.nan] * 2]}}, "leave it out"),
        ("I(3 * back + 1) ~ back + (1 | dam)", {}, "no variation"),
    ],
)
def test_bad_input(tits, formula, options, message):
    with pytest.raises(InputError, match=message):
        tits(formula).reml(**options)
