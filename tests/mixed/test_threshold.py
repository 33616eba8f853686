import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

from gpustat import ConvergenceWarning, DataWarning, InputError
from gpustat.mixed import Covariance, Genotypes, InverseWishart, Model, Pedigree
from tests.mixed.cases import briefly, flock, reference_model
from tests.oracles import mixed as oracle
from tests.oracles.posterior import ordered_probit_loglik, threshold_mode, weighted_mean
from tests.support import expected


def scored(formula, animals=15, records=120, **columns):
    data, parents = flock(animals, records)
    data["score"] = pd.qcut(data["y"], [0, 0.3, 0.45, 0.8, 1], labels=False)
    relations = {"A": Pedigree(*parents)}
    return (
        Model(formula, data.assign(**columns), relations=relations, family="threshold"),
        data,
        parents,
    )


@pytest.mark.parametrize("intercept", [0, 1])
def test_mrode(device, intercept):
    formula = f"score ~ {intercept} + I(1 * (herd == 2)) + I(1 * (sex == 'F')) + (1 | A(sire))"
    fit = reference_model("mrode_threshold", formula, family="threshold").blup({"A(sire)": 1 / 19})
    answer, constant = expected("mixed/mrode_threshold")["dense"], fit.fixed.iloc[0] * intercept
    assert fit.converged
    assert_allclose(fit.thresholds - constant["estimate"], answer["thresholds"], atol=1e-8)
    assert_allclose(fit.fixed["estimate"].iloc[-2:], answer["herd2_female"], atol=1e-8)
    assert_allclose(fit.random["A(sire)"]["Intercept"], answer["sire"], atol=1e-8)
    errors = [*fit.fixed["se"], *fit.pev("A(sire)")["Intercept"] ** 0.5]
    reference = np.delete(answer["se_expected_information"], slice(intercept, 2))
    assert_allclose(errors, reference, atol=1e-7)
    assert np.isnan(fit.loglik)


def test_mastitis(real_device):
    formula = "mastitis ~ (1 | A(sire)) + (1 | herd)"
    model = reference_model("mastitis_probit_sire", formula, family="threshold")
    peers = expected("mixed/mastitis_probit_sire")["peers"]
    priors = {"A(sire)": InverseWishart(0.05, 4), "herd": InverseWishart(0.1, 4)}
    table = model.gibbs(1500, 200, priors=priors, rng=1).summary()
    table = table.loc[["fixed[Intercept]", "A(sire)", "herd"]]
    mean, deviation, error = (
        list(peers["MCMCglmm"][key].values()) for key in ("mean", "sd", "mcse")
    )
    assert (abs(table["mean"] - mean) < 3 * np.hypot(table["monte_carlo_error"], error)).all()
    assert_allclose(table["sd"], deviation, rtol=0.15)
    # lme4's modes are at the intercept that maximises Laplace's approximation instead.
    laplace = peers["lme4_laplace"]
    fit = model.blup({"A(sire)": laplace["varcomp"]["sire"], "herd": laplace["varcomp"]["herd"]})
    modes = fit.random["A(sire)"].loc[laplace["sire_ids"], "Intercept"]
    assert_allclose(modes, laplace["sire_modes"], atol=0.005)


def test_the_mode_matches_a_general_optimiser(device):
    model, data, (_, sires, dams) = scored("score ~ 0 + x + (1 | A(id)) + (1 | day)")
    fit = model.blup({"A(id)": 3, "day": 0.2, "residual": 1})
    W = np.hstack([data[["x"]], np.eye(15)[data["id"] - 1], np.eye(6)[data["day"]]])
    related = np.linalg.inv(3 * oracle.relationships(sires, dams))
    effects, cuts = threshold_mode(
        data["score"].to_numpy(), W, linalg.block_diag(0, related, 5 * np.eye(6))
    )
    assert_allclose(fit.to_frame()["estimate"], effects, atol=1e-5)
    assert_allclose(fit.thresholds, cuts, atol=1e-5)
    chances = pickle.loads(pickle.dumps(fit)).probabilities(data)
    assert_allclose(chances.cumsum(axis=1)[2], stats.norm.cdf(cuts[2] - W @ effects), atol=1e-5)
    assert_allclose(chances.sum(axis=1), 1)


@pytest.mark.parametrize("intercept", [0, 1])
def test_cut_points_and_a_variance_match_importance_sampling(intercept):
    model, data, _ = scored(f"score ~ {intercept} + (1 | sex)", 8, 20)
    samples = model.gibbs(700, 50, 32, {"sex": InverseWishart(0.2, 10)}, rng=1).samples
    rng, count = np.random.default_rng(1), 200_000
    variance = 2 / rng.chisquare(10, count)
    effects = rng.normal(size=(count, 2)) * np.sqrt(variance)[:, None]
    proposal = stats.multivariate_t([-0.6, -0.1, 0.9], 0.2 * (np.eye(3) * 0.4 + 0.8), 5)
    cuts = proposal.rvs(count, rng)
    logs = ordered_probit_loglik(data["score"].to_numpy(), effects[:, data["sex"]], cuts)
    values = np.column_stack([variance, cuts, np.diff(cuts) ** 2])
    reference, errors = weighted_mean(values, logs - proposal.logpdf(cuts))
    cuts = samples.filter(like="threshold").sub(samples.get("fixed[Intercept]", 0), axis=0)
    means = (
        np.column_stack([samples["sex"], cuts, np.diff(cuts) ** 2])
        .reshape(32, 700, -1)
        .mean(axis=1)
    )
    errors = np.hypot(errors, stats.sem(means))
    assert (abs(means.mean(axis=0) - reference) < 4 * errors).all()
    assert errors.max() < 0.015


def test_genotypes_give_the_mode_of_their_dense_matrix():
    data = scored("score ~ 1")[1]
    calls = np.random.default_rng(1).integers(3, size=(15, 30))
    means = calls.mean(axis=0)
    dense = (calls - means) @ (calls - means).T / (means * (1 - means / 2)).sum()
    fit, reference = (
        Model("score ~ x + (1 | G(id))", data, relations={"G": relation}, family="threshold").blup(
            {"G(id)": 0.5}
        )
        for relation in (Genotypes(calls, range(1, 16)), Covariance(dense, range(1, 16)))
    )
    assert_allclose(fit.to_frame()["estimate"], reference.to_frame()["estimate"], atol=1e-6)
    assert_allclose(fit.pev("G(id)"), reference.pev("G(id)"), atol=1e-6)
    assert_allclose(fit.fixed, reference.fixed, atol=1e-6)


def test_cut_points_mix_among_many_records():
    liability = np.random.default_rng(1).normal(size=5000)
    model = Model("y ~ 1", {"y": np.digitize(liability, [0, 0.5, 1.5])}, family="threshold")
    posterior = model.gibbs(300, 30, rng=1)
    assert posterior.diagnostics["ess"].min() > 150
    assert_allclose(posterior.thresholds, [0, 0.5, 1.5], atol=0.06)


def test_categories_keep_their_labels_and_order():
    plain, data, _ = scored("score ~ x + (1 | A(id))")
    labels = ["easy", "unused", "slight", "hard", "surgery"]
    named = pd.Categorical.from_codes(data["score"] + (data["score"] > 0), labels, ordered=True)
    fit = scored("score ~ x + (1 | A(id))", score=named)[0].blup({"A(id)": 0.5})
    assert_allclose(fit.thresholds, plain.blup({"A(id)": 0.5}).thresholds)
    assert "hard|surgery" in repr(fit)
    assert list(fit.probabilities(data)) == ["easy", "slight", "hard", "surgery"]
    assert fit.heritability("A(id)") == pytest.approx(1 / 3)


@pytest.mark.parametrize(("pen", "score"), [(0, 0), (2, 3)])
def test_a_level_in_one_extreme_category_is_left_out(pen, score):
    formula = "score ~ C(pen) + (1 | A(id))"
    _, data, _ = scored(formula)
    with pytest.warns(DataWarning, match=f"such as one with pen={pen}, were left out"):
        model, _, _ = scored(formula, score=data["score"].mask(data["pen"] == pen, score))
    without, _, _ = scored(formula, score=data["score"].mask(data["pen"] == pen))
    assert model.records == without.records
    assert_allclose(*(each.blup({"A(id)": 0.5}).random["A(id)"] for each in (model, without)))
    assert_allclose(*(briefly(each, 4, 2).samples for each in (model, without)))


def test_separation_by_a_covariate_is_not_called_converged():
    model, _, _ = scored("score ~ x + (1 | day)", score=lambda data: data["x"] > 0)
    with pytest.warns(ConvergenceWarning, match="categories apart"):
        assert not model.blup({"day": 0.1}).converged


def test_nor_is_an_extreme_cell_of_an_interaction():
    def score(data):
        return data["score"].mask((data["pen"] == 0) & (data["sex"] == 1), 0)

    model, _, _ = scored("score ~ C(pen) * C(sex) + (1 | day)", records=2000, score=score)
    with pytest.warns(ConvergenceWarning, match="categories apart"):
        assert not model.blup({"day": 0.1}, tol=1e-6).converged


def test_refusals():
    model, data, _ = scored("score ~ (1 | day)")

    def build(formula, **options):
        return lambda: Model(formula, data.assign(word="a"), family="threshold", **options)

    for call, message in [
        (model.reml, "has gibbs"),
        (model.ml, "has gibbs"),
        (lambda: model.simulate({"day": 1}), "for linear models"),
        (lambda: model.blup_many({"day": 1}, []), "for linear models"),
        (lambda: model.blup({"day": 1, "residual": 2}), "residual variance is 1"),
        (lambda: model.gibbs(priors={"residual": InverseWishart(1, 4)}), "not held"),
        (build("y ~ 1"), "2 to 30 categories"),
        (build("I(0 * sex) ~ 1"), "but .* has 1"),
        (build("word ~ 1"), "no order"),
        (build("score + sex ~ 1"), "one trait"),
        (build("score ~ 1", weights="w"), "no weights"),
        (build("sex ~ C(sex)"), "apart perfectly"),
        (lambda: Model("y ~ 1", data).blup({"residual": 1}).probabilities(data), "threshold"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
