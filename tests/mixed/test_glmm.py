"""The estimates of GLMMs, against peers and dense algebra."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, stats

from gpustat import DataWarning, datasets
from gpustat.mixed import Covariance, Genotypes, Model, Pedigree, SingleStep
from gpustat.mixed._inference.glmm import Iterating
from gpustat.mixed._results.glmm import fitting
from gpustat.mixed._solvers.iterative.lanes import Lanes, Outcome
from tests.kalman.test_ledger import counts_of
from tests.mixed.cases import flock
from tests.oracles import glmm as oracle
from tests.oracles.genomic import single_step, vanraden
from tests.oracles.mixed import relationships
from tests.support import case, expected

pytestmark = pytest.mark.usefixtures("one_thread")

REFERENCES = [
    "agq_bernoulli_bacteria",
    "agq_binomial_cbpp",
    "bernoulli_crossed_verbagg",
    "binomial_boundary_ome",
    "binomial_cbpp",
    "binomial_probit_cbpp",
    "negbin_grouseticks",
    "poisson_nested_grouseticks",
    "poisson_offset_crossed_ships",
]
DESIGNS = expected("mixed/glmmtmb_designs")
FAMILIES = [
    ("binomial", "logit"),
    ("binomial", "probit"),
    ("binomial", "cloglog"),
    ("poisson", "log"),
    ("negative_binomial", "log"),
]


def variances_of(fit):
    return np.sort(np.concatenate([[], *(m.to_numpy().ravel() for m in fit.variances.values())]))


def counted(animals=30, records=120):
    """Counts of at most 6, a pedigree's columns, and each record's animal as a matrix."""
    data, parents = flock(animals, records)
    rng = np.random.default_rng(1)
    data["count"] = rng.binomial(6, stats.norm.cdf(0.6 * data["y"] - 0.3))
    return data, parents, np.eye(animals)[data["id"] - 1]


def trait_of(family):
    return "cbind(count, 6 - count)" if family == "binomial" else "count"


@pytest.mark.parametrize("name", REFERENCES)
def test_reference_fits(name):
    answer, data = (
        expected(f"mixed/glmm_{name}"),
        pd.read_csv(case(f"mixed/glmm_{name}") / "data.csv"),
    )
    family = answer["family"].partition(" (")[0]
    fit = Model(answer["formula"], data, family=family, link=answer["link"]).ml(
        nodes=answer["nAGQ"]
    )
    answer = answer["cross_check"] if "probit" in name else answer  # That is glmmTMB's.
    fixed = fit.fixed.rename(lambda label: re.sub(r"\[T\.|\]", "", label))
    fixed = fixed.rename({"Intercept": "(Intercept)"}).loc[list(answer["fixed"])]
    assert fit.converged
    assert fit.loglik == pytest.approx(answer["loglik"], abs=1e-6)
    assert_allclose(fixed["estimate"], list(answer["fixed"].values()), atol=2e-5)
    assert_allclose(fixed["se"], list(answer["fixed_se"].values()), rtol=5e-4)
    variances = [term["covariance"][0][0] for term in answer["variance_components"].values()]
    assert_allclose(variances_of(fit), np.sort(variances), atol=1e-4)
    assert (fit.theta or 1) == pytest.approx(answer.get("theta", 1), rel=1e-5)
    assert bool(fit.boundary) == ("boundary" in name)
    assert fit.n_parameters == answer.get("n_parameters", 5)
    if "fitted_first" in answer:
        assert_allclose(fit.fitted[:4], answer["fitted_first"][:4], rtol=1e-4)


@pytest.mark.parametrize("name", DESIGNS)
def test_designs_match_glmmtmb_and_lme4(name):
    answer, data = DESIGNS[name], pd.read_csv(case("mixed/glmmtmb_designs") / "data.csv")
    options = {key: answer[key] or None for key in ("family", "link", "weights")}
    fit = Model(answer["formula"], data, **options).ml(nodes=answer["nodes"][0])
    assert fit.converged
    assert fit.loglik == pytest.approx(answer["loglik"][0], abs=5e-5)
    assert_allclose(fit.fixed["estimate"], answer["fixed"], atol=1e-4)
    if name != "boundaries":  # There glmmTMB has none.
        assert_allclose(fit.fixed["se"], answer["se"], rtol=1e-3)
    assert_allclose(fit.tests()["se"], fit.fixed["se"])
    assert_allclose(np.diag(fit.fixed_cov) ** 0.5, fit.fixed["se"])
    variances = np.concatenate([[], *answer["variances"].values()])
    assert_allclose(variances_of(fit), np.sort(variances[variances != 0]), atol=5e-4)
    assert (fit.theta or 1) == pytest.approx(answer["theta"][0], rel=1e-4)
    assert fit.boundary == (("g", "h") if name == "boundaries" else ())
    if name != "weights":  # glmmTMB leaves these weights out of its residuals.
        assert_allclose(fit.residuals_of("pearson")[:5], answer["pearson"], atol=1e-3)


def relation_of(kind, parents):
    """The relation, and its matrix."""
    ids, sires, dams = parents
    related, calls = relationships(sires, dams), np.random.default_rng(2).integers(3, size=(30, 50))
    if kind == "pedigree":
        return Pedigree(*parents), related
    if kind == "matrix":
        return Covariance(related, ids), related
    if kind == "genotypes":
        return Genotypes(calls, ids), vanraden(calls)
    relation = SingleStep(Pedigree(*parents), Genotypes(calls[:12], ids[-12:]))
    return relation, single_step(related, vanraden(calls[:12]), np.arange(18, 30), 0.05, True)


@pytest.mark.filterwarnings("ignore:overdispersion")
@pytest.mark.parametrize("records", [60, 120])  # The first are fitted by the records' covariance.
@pytest.mark.parametrize("kind", ["pedigree", "matrix", "genotypes", "single-step"])
def test_every_relation_is_at_the_maximum_of_a_dense_laplace(kind, records):
    data, parents, Z = counted(records=records)
    relation, K = relation_of(kind, parents)
    formula = "cbind(count, 6 - count) ~ x + (1 | K(id))"
    fit = Model(formula, data, relations={"K": relation}, family="binomial", link="probit").ml()
    density = oracle.log_density("binomial", "probit", data["count"].to_numpy(), 6)

    def dense(point):
        fixed = point[0] + point[1] * data["x"].to_numpy()
        return oracle.laplace(density, fixed, point[2] * Z @ K @ Z.T)

    point, steps = np.append(fit.fixed["estimate"], fit.variances["K(id)"]), 1e-3 * np.eye(3)
    loglik, eta = dense(point)
    assert fit.loglik == pytest.approx(loglik, abs=1e-6)
    assert_allclose(fit.predict(scale="link"), eta, atol=1e-6)
    assert_allclose([dense(point + s)[0] - dense(point - s)[0] for s in steps / 10], 0, atol=1e-7)
    if kind == "pedigree":
        sums = [[dense(point + a + b)[0] + dense(point - a - b)[0] for a in steps] for b in steps]
        others = [[dense(point + a - b)[0] + dense(point - a + b)[0] for a in steps] for b in steps]
        errors = np.diag(np.linalg.inv(np.subtract(others, sums) / 4e-6)) ** 0.5
        assert_allclose([*fit.fixed["se"], fit.variance_se["K(id)"].iloc[0, 0]], errors, rtol=2e-3)


def test_a_gpu_factorises_the_covariance_of_genotyped_records(device):
    data, parents, _ = counted(records=60)
    relations = {"G": relation_of("genotypes", parents)[0]}
    model = Model("count ~ x + (1 | G(id))", data, relations=relations, family="poisson")
    fit, reference = model.ml(), model.ml(device="cpu")
    assert fit.device.startswith("cuda") == (device != "cpu")
    assert fit.loglik == pytest.approx(reference.loglik)
    assert_allclose(fit.tests(), reference.tests(), rtol=1e-4)


def test_genetic_groups_are_fixed_effects():
    data, (ids, sires, dams), _ = counted()
    shares = np.zeros(31)  # Of the group of unknown sires; the other is aliased.
    for animal, sire, dam in zip(ids, sires, dams, strict=True):
        shares[animal] = ((shares[sire] if sire else 1) + shares[dam]) / 2
    grouped = Pedigree(ids, np.where(sires, sires, -1), np.where(dams, dams, -2), groups=[-1, -2])
    options = {"data": data.assign(share=shares[data["id"]]), "family": "poisson"}
    fit = Model("count ~ x + (1 | A(id))", relations={"A": grouped}, **options).ml()
    plain = Pedigree(ids, sires, dams)
    reference = Model("count ~ x + share + (1 | A(id))", relations={"A": plain}, **options).ml()
    assert fit.loglik == pytest.approx(reference.loglik, abs=1e-6)
    assert_allclose(fit.fitted, reference.fitted, rtol=1e-4)
    assert_allclose(fit.tests().loc["x"], reference.tests().loc["x"], rtol=1e-3)


def test_quadrature_of_a_negative_binomial_reaches_the_exact_maximum():
    rng = np.random.default_rng(4)
    groups = np.repeat(np.arange(25), 3)
    y = rng.negative_binomial(1.5, 1 / (1 + np.exp(1 + rng.normal(size=25)[groups]) / 1.5))
    fit = Model("y ~ (1 | g)", {"y": y, "g": groups}, family="negative_binomial").ml(nodes=30)

    def exact(mean, variance, theta):
        grid = np.linspace(-8, 8, 400)
        logs = oracle.log_density("negative_binomial", "log", y, theta=theta)(mean + grid[:, None])
        densities = np.exp(logs.reshape(400, 25, 3).sum(axis=2)).T * stats.norm.pdf(
            grid, 0, variance**0.5
        )
        return np.log(integrate.trapezoid(densities, grid)).sum()

    point = np.array([fit.fixed["estimate"].item(), fit.variances["g"].iloc[0, 0], fit.theta])
    assert fit.loglik == pytest.approx(exact(*point), abs=1e-7)
    assert_allclose([exact(*point + s) - exact(*point - s) for s in 1e-3 * np.eye(3)], 0, atol=1e-6)


@pytest.mark.parametrize(("family", "link"), FAMILIES)
def test_the_mode_at_given_variances(device, family, link):
    data, parents, Z = counted()
    formula = f"{trait_of(family)} ~ x + offset(w / 4) + (1 | A(id)) + (1 | day)"
    model = Model(formula, data, relations={"A": Pedigree(*parents)}, family=family, link=link)
    variances = {"A(id)": 2, "day": 0.2} | ({"theta": 3} if "negative" in family else {})
    fit = model.blup(variances)
    W = np.column_stack([np.ones(120), data["x"], Z, np.eye(6)[data["day"]]])
    prior = linalg.block_diag(0, 0, linalg.inv(2 * relationships(*parents[1:])), 5 * np.eye(6))
    density = oracle.log_density(family, link, data["count"].to_numpy(), 6, 3)
    effects, hessian = oracle.mode(density, data["w"].to_numpy() / 4, W, prior)
    assert fit.converged
    assert_allclose(fit.to_frame()["estimate"], effects, atol=1e-6)
    if link == "logit":
        errors = [*fit.fixed["se"] ** 2, *fit.pev("A(id)")["Intercept"]]
        assert_allclose(errors, np.diag(linalg.inv(hessian))[:32], rtol=1e-5)
        again = model.blup(variances, start=fit)
        assert again.iterations < fit.iterations / 4
        assert_allclose(again.fitted, fit.fitted, atol=1e-6)


def test_genotypes_give_the_mode_of_their_dense_matrix(device):
    data, parents, _ = counted()
    genotypes, K = relation_of("genotypes", parents)
    fit, reference = (
        Model("count ~ x + (1 | G(id))", data, relations={"G": G}, family="poisson").blup(
            {"G(id)": 1}
        )
        for G in (genotypes, Covariance(K, parents[0]))
    )
    assert_allclose(fit.to_frame()["estimate"], reference.to_frame()["estimate"], atol=1e-6)


def test_pql_is_reml_of_the_working_model(device):
    data, parents, Z = counted()
    model = Model(
        "count ~ x + (1 | A(id))", data, relations={"A": Pedigree(*parents)}, family="poisson"
    )
    X, K = np.column_stack([np.ones(120), data["x"]]), Z @ relationships(*parents[1:]) @ Z.T
    variance = oracle.poisson_pql(data["count"].to_numpy(), X, K)
    exact, stochastic = (model.ml(method=method, rng=1) for method in ("pql", "stochastic"))
    assert exact.variances["A(id)"].iloc[0, 0] == pytest.approx(variance, rel=1e-3)
    estimate, se, error = stochastic.variance_table().iloc[0, :3]
    assert abs(estimate - variance) < 3 * error < se
    assert (exact.method, stochastic.method) == ("PQL", "stochastic PQL")
    assert exact.converged & stochastic.converged & np.isnan(exact.loglik)


def test_a_model_too_large_for_laplace_says_what_fitted_it(monkeypatch):
    monkeypatch.setattr(fitting, "FACTOR_LIMITS", (10, 10))
    herd = datasets.dairy(2000)
    data = herd.data.assign(y=np.random.default_rng(1).poisson(np.exp(herd.data["y"] - 8)))
    model = Model(herd.formula, data, relations={"A": herd.pedigree}, family="poisson")
    with pytest.warns(DataWarning) as warnings:
        assert model.ml(rng=1).method == "stochastic PQL"
    assert "too large for Laplace" in str(warnings[0].message)


@pytest.mark.usefixtures("simulator")
def test_a_step_of_pirls_adds_few_launches_and_one_wait_to_its_solve(monkeypatch):
    """The solves are left out, so only what PIRLS adds to them is counted."""
    data, parents, _ = counted()
    model = Model(
        "count ~ x + (1 | A(id))", data, relations={"A": Pedigree(*parents)}, family="poisson"
    )
    steps, project = [], Iterating.project
    monkeypatch.setattr(Iterating, "project", lambda *a: steps.append(1) or project(*a))
    monkeypatch.setattr(Lanes, "solve", lambda *a: [Outcome(True, 0, 0)])
    totals = []
    for count in (2, 5):
        monkeypatch.setattr("gpustat.mixed._inference.glmm.pirls.MAX_STEPS", count)
        with pytest.warns(match="stopped short"):
            totals.append(counts_of(lambda: model.blup({"A(id)": 1})))
    assert len(steps) == 2 * (2 + 5)
    added = {kind: (totals[1][kind] - totals[0][kind]) / 3 for kind in totals[0]}
    assert added["launches"] <= 10
    assert added["waits"] == 1
    assert added["bytes_up"] == 0
