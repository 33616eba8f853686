"""What users do with GLMMs and offsets: spellings, reports, simulation and comparisons."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from gpustat import ConvergenceWarning, DataWarning, InputError
from gpustat.mixed import Covariance, Model, likelihood_ratio_test
from tests.support import case

DATA = pd.read_csv(case("mixed/glmmtmb_designs") / "data.csv")
SICK = "cbind(sick, n - sick) ~ A + x + (x | g) + (1 | h)"


def binomial(formula, data=DATA, **options):
    return Model(formula, data, family="binomial", **options)


def counts(formula, family="poisson", data=DATA, **options):
    return Model(formula, data, family=family, **options)


@pytest.mark.parametrize(
    ("trait", "values"),
    [
        ("y", DATA["yes"] == 1),
        ("y", (DATA["yes"] == 1).astype("boolean")),
        ("y", (DATA["yes"] == 1).astype("category")),
        ("y", np.where(DATA["yes"], "yes", "no")),
        ("y", pd.Categorical.from_codes(DATA["yes"], ["well", "ill"])),
        ("I(y == 'case')", np.where(DATA["yes"], "case", DATA["A"])),
        ("cbind(y, 1 - y)", DATA["yes"]),
    ],
)
def test_spellings_of_a_binary_trait(trait, values):
    data = DATA.assign(y=values)
    data["y"] = data["y"].astype(object if data["y"].dtype == bool else data["y"].dtype)[1:]
    fit, reference = (
        binomial(f"{trait} ~ x + (1 | g)", data).ml(),
        binomial("yes ~ x + (1 | g)", DATA[1:]).ml(),
    )
    assert fit.loglik == pytest.approx(reference.loglik)
    assert_allclose(fit.fixed, reference.fixed, atol=1e-6)


def test_a_proportion_may_be_rounded():
    formula, data = SICK.replace("cbind(sick, n - sick)", "share"), DATA.round({"share": 2})
    fit = binomial(formula, data, weights="n").ml()
    assert fit.loglik == pytest.approx(binomial(SICK).ml().loglik)


def test_rows_without_trials_or_counts_are_no_records():
    data = DATA.assign(n=DATA["n"].mask(DATA.index == 0).mask(DATA.index == 1, 0))
    data.loc[1, "sick"], data.loc[2, "x"] = 0, np.nan
    fit = binomial(SICK, data, drop_incomplete=True).ml()
    assert fit.loglik == pytest.approx(binomial(SICK, DATA[3:]).ml().loglik)
    assert fit.fitted.index[0] == 3


def test_an_offset_in_a_linear_model_is_subtracted_from_its_trait():
    model = Model(["count ~ A + offset(2 * w) + offset(x) + (1 | g)", "spread ~ (1 | g)"], DATA)
    shift = np.column_stack([2 * DATA["w"] + DATA["x"], 0 * DATA["x"]])
    plain = Model(
        ["count ~ A + (1 | g)", "spread ~ (1 | g)"], DATA.assign(count=DATA["count"] - shift[:, 0])
    )
    fit, reference = model.reml(), plain.reml()
    assert fit.loglik == pytest.approx(reference.loglik)
    assert_allclose(fit.predict(DATA[::-1]), (reference.fitted + shift)[::-1], atol=1e-6)
    assert_allclose(fit.fitted, reference.fitted + shift, atol=1e-6)
    assert_allclose(fit.residuals, reference.residuals, atol=1e-6)
    y = model.simulate(fit, count=1, rng=1)
    assert_allclose(y - shift, plain.simulate(reference, count=1, rng=1), atol=1e-5)
    assert_allclose(model.reml_many(y).loglik, plain.reml_many(y - shift).loglik)
    (again,) = model.blup_many(fit.variances, [DATA[["count", "spread"]]])
    assert_allclose(again.fitted, fit.fitted, atol=1e-5)


def test_predictions_and_residuals_on_both_scales():
    fit = pickle.loads(pickle.dumps(counts("count ~ A + offset(log(n)) + (x | g) + (1 | h)").ml()))
    new, effects = {"A": ["a1", "a2"], "n": [1, 10]}, fit.fixed["estimate"].to_numpy()
    link = fit.predict(new, random=False, scale="link", se=True)
    assert_allclose(link["estimate"], [effects[0], effects[0] + effects[1] + np.log(10)])
    assert link["se"][0] == pytest.approx(fit.fixed["se"].iloc[0])
    assert_allclose(fit.predict(new, random=False, se=True)["high"], np.exp(link["high"]))
    assert fit.means("A")["estimate"].iloc[0] == pytest.approx(np.exp(effects[0]))
    y, means = DATA["count"], fit.fitted
    assert_allclose(fit.predict(DATA), means)
    deviances = 2 * (stats.poisson.logpmf(y, y) - stats.poisson.logpmf(y, means))
    assert_allclose(
        fit.residuals_of("deviance"), np.sign(y - means) * np.sqrt(deviances), atol=1e-6
    )
    assert fit.dispersion == pytest.approx(((y - means) ** 2 / means).sum() / (300 - 7))
    assert fit.anova()["den_df"].item() == np.inf


@pytest.mark.parametrize(
    ("formula", "options", "mean", "variance"),
    [
        ("cbind(sick, n - sick)", {"family": "binomial"}, DATA["n"] / 2, DATA["n"] / 4),
        ("share", {"family": "binomial", "weights": "n"}, 0.5, 0.25 / DATA["n"]),
        ("count", {"family": "poisson"}, 1, 1),
        ("count", {"family": "negative_binomial"}, 1, 1.5),
    ],
)
def test_simulated_records_have_the_family_s_moments(formula, options, mean, variance):
    truth = {"g": 0} | ({"theta": 2} if "negative" in options["family"] else {})
    y = Model(f"{formula} ~ (1 | g)", DATA, **options).simulate(truth, count=200, rng=1)
    standardised = (y - np.asarray(mean)) / np.sqrt(np.asarray(variance))
    assert_allclose([standardised.mean(), standardised.var()], [0, 1], atol=0.03)


def test_many_fits_recover_what_was_simulated_and_have_a_status_each():
    model = counts("spread ~ A + offset(x / 2) + (1 | g)", "negative_binomial")
    fit = model.ml()
    y = model.simulate(fit, count=20, rng=1)
    y[0], y[1, 5], y[2, DATA["A"] == "a2"] = 0, np.nan, 0
    with pytest.warns(DataWarning, match="separation"):
        fits = model.ml_many(y)
    assert list(fits.status[:4]) == ["constant", "not finite", "separated", "ok"]
    single = model.with_response(y[3]).ml()
    assert_allclose([fits.loglik[3], fits.theta[3]], [single.loglik, single.theta])
    assert_allclose(fits.fixed_cov[3], single.fixed_cov)
    table = fits.to_frame()[3:]
    truths = {"estimate[A[T.a2]]": fit.fixed["estimate"].iloc[1], "theta": fit.theta}
    for name, truth in (truths | {"variance[g]": fit.variances["g"].iloc[0, 0]}).items():
        assert abs(table[name].mean() - truth) < 4 * table[name].sem()


@pytest.mark.parametrize(
    ("trait", "options", "latent"),
    [
        ("yes", {"family": "binomial"}, np.pi**2 / 3),
        ("yes", {"family": "binomial", "link": "probit"}, 1),
        ("yes", {"family": "binomial", "link": "cloglog"}, np.pi**2 / 6),
        ("count", {"family": "poisson"}, np.log1p(1 / DATA["count"].mean())),
    ],
)
def test_heritability_is_on_the_latent_scale(trait, options, latent):
    relations = {"A": Covariance(np.eye(20), range(1, 21))}
    model = Model(f"{trait} ~ (1 | A(g)) + (1 | h)", DATA, relations=relations, **options)
    fit = model.blup({"A(g)": 0.5, "h": 0.2})
    assert fit.heritability("A(g)") == pytest.approx(0.5 / (0.7 + latent))


@pytest.mark.filterwarnings("ignore:overdispersion")
def test_likelihood_ratios():
    full = counts("spread ~ x + (1 | g)", "negative_binomial").ml()
    for smaller, is_mixture in [
        (counts("spread ~ (1 | g)", "negative_binomial").ml(), False),
        (counts("spread ~ offset(x) + (1 | g)", "negative_binomial").ml(), False),
        (counts("spread ~ x", "negative_binomial").ml(), True),
        (counts("spread ~ x + (1 | g)").ml(), True),
    ]:
        test = likelihood_ratio_test(smaller, full)
        assert (test.df, test.is_mixture) == (1, is_mixture)
        pvalue = stats.chi2.sf(2 * (full.loglik - smaller.loglik), 1)
        assert test.pvalue == pytest.approx(pvalue / (1 + is_mixture))
    for other, message in [
        (Model("spread ~ x", DATA).ml(), "families differ"),
        (counts("spread ~ (1 | g)").ml(nodes=5), "different nodes"),
        (counts("spread ~ (1 | g)").ml(method="pql"), "no likelihood"),
        (counts("spread ~ (1 | g)", weights="w").ml(), "weights differ"),
        (counts("spread ~ offset(w) + (1 | g)").ml(), "not nested"),
        (counts("count ~ (1 | g)").ml(), "different records"),
    ]:
        with pytest.raises(InputError, match=message):
            likelihood_ratio_test(other, full)


@pytest.mark.parametrize("level", ["a1", "a3"])
def test_a_level_without_events_is_reported_and_leaves_the_rest_as_it_was(level):
    formula, is_level = "yes ~ A + x + (1 | g)", DATA["A"] == level
    model = binomial(formula, DATA.assign(yes=DATA["yes"] * ~is_level))
    without = binomial(formula, DATA[~is_level])
    for fit_of in (Model.ml, lambda model: model.blup({"g": 0.5})):
        with pytest.warns(DataWarning, match=f"complete separation.*A={level}"):
            fit = fit_of(model)
        reference = fit_of(without)
        assert fit.converged
        assert list(fit.separated) == list(DATA.index[is_level])
        assert fit.fitted[is_level].max() < 1e-5
        assert_allclose(fit.fitted[~is_level], reference.fitted, atol=1e-4)
        assert_allclose(fit.fixed.loc["x"], reference.fixed.loc["x"], rtol=1e-3)
        assert "Complete separation" in str(fit.summary())


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("trait", ["I(x > 0.3)", "I((x > 0) | (x == 0) & (h > 4))"])
def test_separation_by_a_covariate_is_not_called_converged(trait, link):
    model = binomial(f"{trait} ~ x + (1 | g)", DATA.assign(x=DATA["x"].round(1)), link=link)
    for fit_of in (Model.ml, lambda model: model.blup({"g": 0.5})):
        with pytest.warns(ConvergenceWarning, match="complete separation"):
            assert not fit_of(model).converged


def test_overdispersion_is_reported_and_its_absence_is_an_infinite_theta():
    with pytest.warns(DataWarning, match="overdispersion.*negative_binomial"):
        poisson = counts("spread ~ x + (1 | g)").ml()
    assert f"Dispersion {poisson.dispersion:.3g}" in repr(poisson)
    fit, reference = (
        counts("flat ~ x + (1 | g)", f).ml() for f in ("negative_binomial", "poisson")
    )
    assert (fit.theta, fit.boundary) == (np.inf, ("theta",))
    assert fit.loglik == pytest.approx(reference.loglik)
    assert_allclose(fit.fixed, reference.fixed, rtol=1e-4)


def test_held_values_give_the_likelihood_there():
    model = counts("spread ~ x + (1 | g)", "negative_binomial")
    fit = model.ml()
    held = model.ml(fixed={**fit.variances, "theta": fit.theta})
    assert (held.loglik, held.n_parameters) == (pytest.approx(fit.loglik), fit.n_parameters - 2)
    assert model.ml(fixed={"g": 0}).loglik == pytest.approx(
        counts("spread ~ x", "negative_binomial").ml().loglik
    )


@pytest.mark.usefixtures("one_thread")
def test_laplace_gives_way_to_pql_where_it_runs_off():
    rng = np.random.default_rng(1)
    related = np.kron(np.eye(100), np.full((4, 4), 0.25) + 0.75 * np.eye(4))
    y = rng.random(400) < special.expit(-4 + np.repeat(rng.normal(0, 1.5, 100), 4))
    relations = {"K": Covariance(related, range(400))}
    model = binomial("y ~ (1 | K(id))", {"y": y, "id": range(400)}, relations=relations)
    with pytest.warns(DataWarning, match="runs off"):
        assert model.ml().variances["K(id)"].iloc[0, 0] < 5
    with pytest.warns(ConvergenceWarning, match="stopped short"):
        assert model.ml(method="laplace", max_iter=8).variances["K(id)"].iloc[0, 0] > 10


def test_refusals():
    model, spread = binomial(SICK), counts("spread ~ (1 | g)", "negative_binomial")
    for call, message in [
        (model.reml, "has ml"),
        (model.gibbs, "has ml"),
        (lambda: model.ml(nodes=5), "exactly one random term"),
        (lambda: model.ml(nodes=0), "nodes"),
        (lambda: model.with_response(DATA["n"].to_numpy() + 1), "from 0 to the trials"),
        (lambda: model.simulate(spread.ml()), "this one is negative_binomial"),
        (lambda: spread.blup({"g": 1}), "needs a 'theta'"),
        (lambda: spread.blup({"g": 1, "theta": 0}), "above 0"),
        (lambda: spread.blup({"g": 1, "theta": 1, "residual": 2}), "no residual variance"),
        (lambda: spread.ml(method="pql"), "needs a 'theta'"),
        (lambda: binomial("share ~ 1"), "trials as weights"),
        (lambda: binomial("count ~ 1"), "not 0 or 1"),
        (lambda: binomial("A ~ 1"), "needs two values"),
        (lambda: binomial("cbind(n, sick - n) ~ 1"), "sick - n is not a count"),
        (lambda: binomial("cbind(n) ~ 1"), "successes, failures"),
        (lambda: binomial("yes + rare ~ 1"), "one trait"),
        (lambda: binomial("yes ~ 1", link="log"), "link of the binomial"),
        (lambda: binomial("I(0 * yes) ~ 1").ml(), "only zeros"),
        (lambda: counts("x ~ 1"), "not a count"),
        (lambda: counts("cbind(sick, n) ~ 1"), "family='binomial'"),
        (lambda: counts("count ~ offset(log(yes))"), "not finite"),
        (lambda: counts("count ~ offset(A)"), "one number a row"),
        (lambda: counts("count ~ A:offset(x)"), "term of its own"),
        (lambda: Model("cbind(sick, n) ~ 1", DATA), "family='binomial'"),
        (lambda: Model("x ~ 1", DATA).ml(method="pql"), "for GLMMs"),
        (lambda: Model("yes ~ offset(x)", DATA, family="threshold"), "no offset"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_rows_without_trials_are_left_out_in_every_spelling():
    data = pd.DataFrame({"k": [1, 0, 4, 2, 6], "n": [5, 0, 6, 7, 9], "x": [1, 2, 3, 4, 6]})
    data["share"] = (data["k"] / data["n"]).fillna(0)
    expected = Model("cbind(k, n - k) ~ x", data, family="binomial").ml()
    for trait in "k / n", "share":
        fit = Model(f"{trait} ~ x", data, family="binomial", weights="n").ml()
        assert fit.loglik == pytest.approx(expected.loglik)
        assert fit.fitted.index.tolist() == [0, 2, 3, 4]


def test_other_responses_may_have_the_traits_labels():
    data = pd.DataFrame({"y": list("nynnyyny"), "z": list("yynynnyy"), "x": range(8)})
    model = Model("y ~ x", data, family="binomial")
    expected = Model("z ~ x", data, family="binomial").ml().fixed["estimate"]
    assert_allclose(model.with_response(data["z"][::-1]).ml().fixed["estimate"], expected)
    assert_allclose(model.ml_many(data[["y", "z"]]).fixed[1], expected)
    with pytest.raises(InputError, match="real numbers"):
        model.with_response(data["z"].str.upper())
