"""Each kind of model against Mrode's examples and against dense algebra."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg

import gpustat
from gpustat import DataWarning, InputError, datasets, io
from gpustat.mixed import Covariance, Model, Pedigree, Precision
from tests.mixed.cases import TIT_VARIANCES, TITS, assert_close, reference_model
from tests.oracles import mixed as dense
from tests.oracles import reml as dense_reml
from tests.support import case, expected


def test_mrode_reliabilities():
    answers = expected("mixed/mrode_animal")["dense"]
    model = reference_model("mrode_animal", "wwg ~ sex + (1 | A(animal))")
    fit = model.blup({"A(animal)": 20, "residual": 40})
    assert_close(fit.pev("A(animal)"), answers["pev"])
    assert_close(fit.reliability("A(animal)"), answers["reliability"])


def test_mrode_two_traits_with_missing_values(device):
    given = expected("mixed/mrode_multitrait_missing")
    model = reference_model("mrode_multitrait_missing", "wwg + pwg ~ 0 + sex + (1 | A(animal))")
    fit = model.blup(
        {"A(animal)": given["parameters"]["G0"], "residual": given["parameters"]["R0"]}, tol=1e-10
    )
    assert fit.random["A(animal)"].columns.tolist() == ["wwg", "pwg"]
    assert_close(fit.random["A(animal)"], given["dense"]["animal"])
    assert_close(fit.pev("A(animal)"), given["dense"]["pev"])
    assert_close(
        fit.fixed.loc["pwg", "estimate"][["sex[M]", "sex[F]"]], given["dense"]["sex_by_trait"][1]
    )


def test_mrode_maternal(device):
    answers = expected("mixed/mrode_maternal")["dense"]
    model = reference_model(
        "mrode_maternal", "bw ~ C(herd) + C(pen) + (1 | A(animal, dam)) + (1 | dam)"
    )
    fit = model.blup(
        {"A(animal, dam)": [[150, -40], [-40, 90]], "dam": 40, "residual": 350}, tol=1e-10
    )
    assert_close(
        fit.random["A(animal, dam)"][["animal", "dam"]].T, [answers["direct"], answers["maternal"]]
    )
    assert_close(fit.random["dam"], answers["mpe_dams_2_5_6_7"])
    assert_close(fit.pev("A(animal, dam)"), answers["pev"])
    assert fit.heritability("A(animal, dam)", column="dam") == pytest.approx(
        90 / (150 - 40 + 90 + 40 + 350)
    )


def test_mrode_random_regression(device):
    given = expected("mixed/mrode_random_regression")
    formula = "fat ~ C(htd) + (legendre(dim, 2) | A(animal)) + (0 + legendre(dim, 2) | animal)"
    G, P = (np.array(given["parameters"][name]) for name in "GP")
    variances = {"A(animal)": G, "animal": P, "residual": 3.71}
    with pytest.warns(DataWarning, match="set to 0"):
        model = reference_model("mrode_random_regression", formula + " + legendre(dim, 4)")
    fit = model.blup(variances, tol=1e-10)
    assert_close(fit.random["A(animal)"], given["dense"]["animal"], 1e-7)
    assert_close(fit.random["animal"], given["dense"]["pe_4_to_8"], 1e-7)
    middle = np.array([0.5**0.5, 0, -(2.5**0.5) / 2])
    reference = middle @ G @ middle / (middle @ (G + P) @ middle + 3.71)
    assert fit.heritability("A(animal)", at={"dim": 157}) == pytest.approx(reference)
    with pytest.raises(InputError, match="depends on dim"):
        fit.heritability("A(animal)")


def test_mrode_groups(device):
    answers, groups = expected("mixed/mrode_groups")["dense"], {"groups": ["G1", "G2"]}
    pedigree = io.read_pedigree(case("mixed/mrode_groups") / "pedigree.csv", **groups)
    assert_close(pedigree.inverse().toarray(), answers["ainv_animals_then_groups"])
    model = reference_model("mrode_groups", "wwg ~ 0 + sex + (1 | A(animal))", groups)
    fit = model.blup({"A(animal)": 20, "residual": 40}, tol=1e-10)
    assert_close(fit.random["A(animal)"], answers["animal"] + answers["groups"])
    assert_close(fit.fixed["estimate"][["sex[M]", "sex[F]"]], answers["sex_M_F"])
    assert fit.aliased == ("A(animal):Intercept[G1]",)


@pytest.mark.parametrize("seed", range(4))
def test_random_two_trait_models_against_dense_algebra(device, seed):
    """A formula per trait, missing values, weights, classes, groups, and a singular G."""
    rng, animals, records = np.random.default_rng(seed), 40, 70
    ids, sires, dams = dense.random_pedigree(rng, animals)
    animal, pen, kind = rng.integers([[animals], [4], [2]], size=(3, records))
    x, weights, y = (
        rng.normal(size=records),
        rng.uniform(0.5, 2, records),
        rng.normal(size=(2, records)),
    )
    y[rng.random(y.shape) < 0.2] = np.nan
    data = pd.DataFrame(
        {"id": animal + 1, "pen": pen, "kind": kind, "x": x, "a": y[0], "b": 1e3 * y[1]}
    )
    has_groups, units = seed % 2, np.diag([1, 1e3])
    parents = [
        np.where(p == 0, 100 + side, p) if has_groups else p for side, p in enumerate((sires, dams))
    ]
    pedigree = Pedigree(ids, *parents, groups=[100, 101] * has_groups)
    formulas = ["a ~ x + (1 | A(id)) + (x | pen)", "b ~ C(kind) + (1 | A(id)) + (1 | pen)"]
    model = Model(formulas, data, relations={"A": pedigree}, weights=weights, residual_by="kind")
    G = units @ (np.ones((2, 2)) if seed == 0 else [[1, 0.5], [0.5, 2]]) @ units
    root = np.diag([1, 1, 1e3]) @ rng.normal(size=(3, 2 if seed == 2 else 3))
    R = [units @ matrix @ units for matrix in ([[1, 0.3], [0.3, 1]], [[3, -1], [-1, 2]])]
    given = {"A(id)": G, "pen": root @ root.T, "residual[0]": R[0], "residual[1]": R[1]}
    fit = model.blup(given, tol=1e-11)

    y, seen = (units @ np.nan_to_num(y)).ravel(), ~np.isnan(y).ravel()
    of_animal, of_pen, A = np.eye(animals)[animal], np.eye(4)[pen], dense.relationships(sires, dams)
    genes = np.zeros((animals + 1, 2))  # The share from the group of unknown dams, the free one.
    for i, (sire, dam) in enumerate(zip(sires, dams, strict=True), 1):
        genes[i] = (genes[sire] + (genes[dam] if dam else 1)) / 2
    shares = [genes[animal + 1, 0]] * has_groups
    X = linalg.block_diag(*(np.column_stack([x**0, column, *shares]) for column in (x, kind)))[seen]
    Z = (
        np.kron(np.eye(2), of_animal)[seen],
        linalg.block_diag(np.hstack([of_pen, of_pen * x[:, None]]), of_pen)[seen],
    )
    terms = [(Z[0], np.kron(G, A)), (Z[1], np.kron(root @ root.T, np.eye(4)))]
    residual = sum(np.kron(matrix, np.diag((kind == c) / weights)) for c, matrix in enumerate(R))[
        seen
    ][:, seen]
    V = residual + sum(z @ g @ z.T for z, g in terms)
    fixed, _, (genetic, of_pens) = dense.blup(y[seen], X, terms, residual)
    genetic = genetic.reshape(2, -1) + (np.outer(fixed[[2, 5]], genes[1:, 0]) if has_groups else 0)
    assert_allclose(fit.random["A(id)"].iloc[:animals].T, genetic, 1e-6, 1e-7)
    assert_allclose(fit.random["pen"].T.to_numpy().ravel(), of_pens, 1e-6, 1e-7)
    assert_allclose(fit.pev("pen").T.to_numpy().ravel(), dense_reml.pev(X, V, *terms[1]), 1e-7)
    assert fit.loglik == pytest.approx(dense_reml.loglik(y[seen], X, V), abs=1e-7)
    fitted = X @ fixed + (V - residual) @ np.linalg.solve(V, y[seen] - X @ fixed)
    assert_allclose(fit.predict(data).T.to_numpy().ravel()[seen], fitted, 1e-6, 1e-6)


@pytest.mark.parametrize("kind", ["dense", "labelled", "precision"])
def test_a_users_matrix_in_any_order_equals_the_pedigree(device, tits, kind):
    data, pedigree = datasets.bluetits()
    data = data.iloc[:150]
    reference = Model(TITS, data, relations={"A": pedigree}).blup(
        TIT_VARIANCES, tol=1e-11, device="cpu"
    )
    order = np.random.default_rng(0).permutation(len(pedigree))
    inverse, ids = pedigree.inverse()[order][:, order], pedigree.ids[order]
    A = pd.DataFrame(np.linalg.inv(inverse.toarray()), ids, ids).loc[data["animal"], data["animal"]]
    relation = {
        "dense": lambda: Covariance(A.to_numpy(), A.index),
        "labelled": lambda: Covariance(A.iloc[::-1]),
        "precision": lambda: Precision(inverse, ids),
    }[kind]()
    fit = Model(TITS, data, relations={"A": relation}).blup(TIT_VARIANCES, tol=1e-11)
    assert_close(fit.random["A(animal)"], reference.random["A(animal)"].loc[relation.ids])
    assert_close(fit.reliability("A(animal)"), reference.reliability("A(animal)").loc[relation.ids])
    assert fit.loglik == pytest.approx(reference.loglik, abs=1e-8)


def test_a_singular_covariance(device):
    rng = np.random.default_rng(0)
    markers = rng.normal(size=(80, 50))
    K, Z = markers @ markers.T / 50, np.eye(80)[:70]
    y = Z @ markers @ rng.normal(size=50) / 7 + rng.normal(size=70)
    model = Model(
        "y ~ (1 | K(id))", {"y": y, "id": range(70)}, relations={"K": Covariance(K, range(80))}
    )
    best = model.reml()
    genetic, residual = (frame.iloc[0, 0] for frame in best.variances.values())
    fit, X = model.blup(best.variances, tol=1e-11), np.ones((70, 1))
    V = genetic * Z @ K @ Z.T + residual * np.eye(70)
    assert_close(
        fit.random["K(id)"], dense.blup(y, X, [(Z, genetic * K)], residual * np.eye(70))[2][0]
    )
    assert_close(fit.pev("K(id)"), dense_reml.pev(X, V, Z, genetic * K))
    assert best.loglik == pytest.approx(dense_reml.loglik(y, X, V), abs=1e-8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Covariance([[1, 2], [2, 1]], [1, 2]), "positive semidefinite"),
        (lambda: Covariance([[1, 0.5], [0, 1]], [1, 2]), "symmetric"),
        (lambda: Covariance(np.eye(2), [1, "1"]), "distinct"),
        (lambda: Covariance(np.eye(2)), "give the ids"),
        (lambda: Precision([[1, 1], [1, 1]], [1, 2]), "not positive definite"),
        (lambda: Precision(np.tril(np.ones((2, 2))), [1, 2]), "both of its triangles"),
        (lambda: Pedigree([1], [0], [0], groups=["G"]), "must occur as a parent"),
        (
            lambda: Model(
                "y ~ (1 | K(id))",
                {"y": [1, 2], "id": [1, 3]},
                relations={"K": Covariance(np.eye(2), [1, 2])},
            ),
            "such as '3', is not an id of K",
        ),
    ],
)
def test_bad_relations(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("code", [0, -999])
def test_a_code_for_missing_is_refused_until_it_is_declared(code):
    data = datasets.bluetits()[0].assign(y=lambda d: 20 + d["tarsus"])
    coded, blank = (
        data.assign(y=data["y"].mask(data.index < 30, value)) for value in (code, np.nan)
    )
    with pytest.raises(InputError, match=f"y is {code} in 30 record.*missing={code}"):
        Model("y ~ (1 | dam)", coded)
    assert (
        Model("y ~ (1 | dam)", coded, missing=code).reml().loglik
        == Model("y ~ (1 | dam)", blank).reml().loglik
    )


def test_wide_factors_get_formulaics_coding_and_labels():
    data = datasets.bluetits()[0].assign(nest=lambda d: d["fosternest"].factorize()[0] * 3)
    for fixed in ("fosternest + back", "0 + C(nest)", "0 + sex + C(nest)"):
        X = formulaic.model_matrix(fixed, data)
        fit = Model(f"tarsus ~ {fixed}", data).blup({"residual": 1})
        assert fit.fixed.index.tolist() == X.columns.tolist()
        assert_close(fit.fixed["estimate"], np.linalg.lstsq(X, data["tarsus"])[0])
        assert_close(fit.predict(data.iloc[7:9]), X.iloc[7:9] @ fit.fixed["estimate"])


def test_predictions_for_new_levels(tits):
    fit = tits().blup(TIT_VARIANCES)
    new = pd.DataFrame({"sex": ["Male"], "hatchdate": 0, "animal": "R187557", "fosternest": "new"})
    reference = (
        fit.fixed["estimate"].iloc[:2].sum() + fit.random["A(animal)"].loc["R187557", "Intercept"]
    )
    assert fit.predict(new).item() == pytest.approx(reference)
    with pytest.raises(InputError, match=r"levels that the model lacks.*Other"):
        fit.predict(new.assign(sex="Other"))


def test_many_responses_at_once_equal_one_at_a_time(device):
    data, pedigree = datasets.bluetits()
    model = Model(
        "tarsus + back ~ sex + (1 | A(animal)) + (1 | dam)",
        data.iloc[:60],
        relations={"A": pedigree},
    )
    variances = dict.fromkeys(model.components, np.array([[1, 0.5], [0.5, 2]]))
    responses = [model.simulate(variances, rng=seed) for seed in range(9)] + [np.zeros((60, 2))]
    for response, fit in zip(responses, model.blup_many(variances, responses), strict=True):
        alone = model.with_response(response).blup(variances, device="cpu")
        assert fit.converged
        assert_allclose(fit.to_frame()["estimate"], alone.to_frame()["estimate"], atol=1e-6)


def test_a_new_response_equals_a_new_model(tits):
    back = datasets.bluetits()[0]["back"]
    refit, rebuilt = tits().with_response(back[::-1]).reml(), tits(tarsus=back).reml()
    assert_array_equal(refit.variance_table(), rebuilt.variance_table())
    with pytest.raises(InputError, match="not finite"):
        tits().with_response(back.mask(back > 1))


def test_a_warm_start_saves_iterations_also_after_new_records(device, tits):
    data, pedigree = datasets.bluetits()
    cold = tits().blup(TIT_VARIANCES, tol=1e-6)
    assert tits().blup(TIT_VARIANCES, tol=2e-6, start=cold).iterations == 0
    earlier = Model(TITS, data.iloc[:-3], relations={"A": pedigree}).blup(TIT_VARIANCES)
    warm = tits().blup(TIT_VARIANCES, tol=1e-6, start=earlier)
    assert warm.iterations < cold.iterations
    assert_close(warm.random["A(animal)"], cold.random["A(animal)"], 1e-4)


def test_simulated_records_have_the_models_covariance():
    ids, sires, dams = dense.random_pedigree(np.random.default_rng(0), 6)
    weights, data = np.arange(1.0, 7), {"id": ids, "a": 0.0 * ids, "b": 0.0 * ids}
    model = Model(
        "a + b ~ (1 | A(id))", data, relations={"A": Pedigree(ids, sires, dams)}, weights=weights
    )
    G, R, rng = (
        np.array([[2, 1], [1, 1]]),
        np.array([[1, -0.5], [-0.5, 3]]),
        np.random.default_rng(1),
    )
    draws = [
        model.simulate({"A(id)": G, "residual": R}, rng=rng).y.to_numpy().ravel()
        for _ in range(2000)
    ]
    V = np.kron(dense.relationships(sires, dams), G) + np.kron(np.diag(1 / weights), R)
    errors = np.sqrt((V**2 + np.outer(V.diagonal(), V.diagonal())) / 2000)
    assert (np.abs(np.cov(draws, rowvar=False) - V) < 4 * errors).all()


def test_sampled_reliabilities_lie_near_the_exact_ones(device, is_simulated, tits):
    fit, samples = tits().blup(TIT_VARIANCES), 32 if is_simulated else 128
    exact, sampled = (
        fit.reliability("A(animal)", method=m, n_resamples=samples) for m in ("auto", "sampled")
    )
    assert (exact.attrs["method"], sampled.attrs["method"]) == ("exact", "sampled")
    errors = (sampled - exact).to_numpy()
    assert abs(errors.mean()) < 0.015
    assert errors.std() < 0.5 / samples**0.5


def test_too_many_effects_or_variances_are_refused():
    data = pd.DataFrame({"y": np.arange(404.0), "x": np.arange(404) % 101, "g": np.arange(404) % 2})
    with pytest.raises(InputError, match=r"101 effects in the term g.* the limit is 100"):
        Model("y ~ (C(x) | g)", data)
    with gpustat.config(memory="100MB"), pytest.raises(InputError, match="4,096 variances"):
        Model("y ~ (C(x % 90) | g)", data).reml()
