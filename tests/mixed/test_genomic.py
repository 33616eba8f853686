"""GBLUP and single-step: the reference cases, and every route against dense algebra."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gpustat
from gpustat import InputError, datasets, io
from gpustat.mixed import Covariance, Genotypes, Model, Pedigree, SingleStep
from gpustat.mixed._solvers import plan
from tests.mixed.cases import assert_close
from tests.oracles import genomic, mixed, reml
from tests.support import case, expected

pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.fixture(params=["by records", "by effects"])
def factorisation(request, monkeypatch):
    monkeypatch.setattr(plan, "_is_by_records", lambda _: request.param == "by records")


@pytest.fixture(scope="module")
def wheat():
    data, genotypes = datasets.wheat()
    return lambda traits: Model(f"{traits} ~ (1 | G(id))", data, relations={"G": genotypes})


def wheat_answers(name):
    answers = expected("mixed/wheat_gblup")["dense"][name]
    return answers, {
        "G(id)": answers["varcomp"]["line"],
        "residual": answers["varcomp"]["residual"],
    }


@pytest.mark.parametrize("traits", ["env1", "env2", "env4", "env5", "env2 + env4"])
def test_wheat(real_device, wheat, traits):
    answers, variances = wheat_answers(traits if "+" not in traits else "bivariate_env2_env4")
    fit, line = wheat(traits).reml(), answers["random"]["line"]
    assert (fit.method, fit.converged, fit.device) == ("REML", True, real_device)
    for term, value in variances.items():
        assert_close(fit.variances[term], value, 1e-6)
    assert fit.loglik == pytest.approx(answers["loglik"], abs=1e-8)
    assert_close(fit.variance_table()["se"], list(answers["varcomp_se_AI"].values()), 1e-5)
    assert_close(fit.fixed["se"], list(answers["fixed_se"].values()), 1e-6)
    assert_close(fit.random["G(id)"].loc[line["ids"]], line["blup"], 1e-6)
    assert_close(fit.pev("G(id)").loc[line["ids"]], line["pev"], 1e-6)
    assert_close(wheat(traits).blup(variances, tol=1e-10).random["G(id)"], line["blup"])


def test_stochastic_reml_agrees_within_its_error(real_device, wheat):
    fit = wheat("env1").reml(method="stochastic", rng=1)
    table, exact = fit.variance_table(), list(wheat_answers("env1")[1].values())
    assert fit.converged
    assert (abs(table["estimate"] - exact) < 3 * table["monte_carlo_error"]).all()


@pytest.mark.parametrize(
    ("name", "tune", "weights"),
    [("mrode_single_step", True, None), ("mrode_single_step_weighted", False, "weight")],
)
def test_mrode(device, factorisation, name, tune, weights):
    folder, answers = case(f"mixed/{name}"), expected(f"mixed/{name}")["dense"]
    genotypes = io.read_genotypes(folder / "genotypes.csv")
    H = SingleStep(io.read_pedigree(folder / "pedigree.csv"), genotypes, tune=tune)
    data = pd.read_csv(folder / "data.csv")
    model = Model("dyd ~ (1 | H(animal))", data, relations={"H": H}, weights=weights)
    fit = model.blup({"H(animal)": 35.241, "residual": 245}, tol=1e-10)
    assert_close(H.tuning, answers.get("tuning_a_b", (0, 1)))
    assert_close(fit.fixed["estimate"], answers["mean"])
    assert_close(fit.random["H(animal)"], answers["animal"])
    assert_close(fit.pev("H(animal)"), answers["pev"])


class Herd:
    """Two traits, with repeated, weighted and missing records, and animals without any."""

    variances = {  # noqa: RUF012
        "K(id)": np.array([[0.6, 0.3], [0.3, 0.4]]),
        "id": np.array([[0.2, -0.1], [-0.1, 0.3]]),
        "residual": np.array([[0.7, 0.2], [0.2, 0.5]]),
    }

    def __init__(self, blend, animals=45, markers=24):
        rng = np.random.default_rng(7)
        ids, sires, dams = mixed.random_pedigree(rng, animals)
        genotyped = ids - 1 if blend is None else rng.permutation(animals)[: animals // 2]
        self.calls = genomic.random_calls(rng, len(genotyped), markers, 0.03)
        self.K, self.genotyped = genomic.vanraden(self.calls), genotyped
        self.relation = self.genotypes = Genotypes(self.calls, ids[genotyped])
        if blend is not None:
            A, tune = mixed.relationships(sires, dams), blend != 0.3
            self.K = genomic.single_step(A, self.K, genotyped, blend, tune)
            self.relation = SingleStep(Pedigree(ids, sires, dams), self.genotypes, blend, tune)
        animal = rng.integers(5, animals, 2 * animals)
        data = pd.DataFrame({"id": ids[animal], "age": rng.normal(50, 5, len(animal))})
        data["w"] = rng.uniform(0.5, 2, len(data))
        self.Z = np.kron(np.eye(animals)[animal], np.eye(2))
        self.G = np.kron(self.K, self.variances["K(id)"])
        V = self.Z @ (self.G + np.kron(np.eye(animals), self.variances["id"])) @ self.Z.T
        V += np.kron(np.diag(1 / data["w"]), self.variances["residual"])
        y = np.linalg.cholesky(V) @ rng.normal(size=len(V)) + 100
        seen = (np.arange(len(y)) % 7 != 0) & (np.arange(len(y)) % 22 != 3)
        data[["a", "b"]] = np.where(seen, y, np.nan).reshape(-1, 2)
        self.X = np.kron(np.column_stack([np.ones(len(data)), data["age"]]), np.eye(2))[seen]
        self.data, self.y, self.Z, self.V = data, y[seen], self.Z[seen], V[np.ix_(seen, seen)]
        self.values = self.G @ self.Z.T @ reml.projection(self.X, self.V)[0] @ self.y

    def model(self, formula="a + b ~ age + (1 | K(id)) + (1 | id)", relation=None):
        return Model(formula, self.data, relations={"K": relation or self.relation}, weights="w")


KINDS = pytest.mark.parametrize("blend", [None, 0.05, 0.3, 0, 1])


@KINDS
def test_blup_is_the_dense_one(device, is_simulated, blend):
    herd = Herd(blend, *(12, 8) if is_simulated else (300, 200))
    fit = herd.model().blup(herd.variances, tol=1e-10)
    assert fit.converged
    assert_close(fit.random["K(id)"], herd.values)


@KINDS
def test_factorisations_are_the_dense_ones(factorisation, blend):
    herd = Herd(blend)
    fit = pickle.loads(pickle.dumps(herd.model().blup(herd.variances)))
    pev, information = reml.pev(herd.X, herd.V, herd.Z, herd.G), reml.projection(herd.X, herd.V)[1]
    assert fit.loglik == pytest.approx(reml.loglik(herd.y, herd.X, herd.V), abs=1e-7)
    assert_close(fit.pev("K(id)"), pev)
    assert_close(fit.reliability("K(id)"), 1 - pev / herd.G.diagonal())
    assert_close(fit.fixed["se"], np.sqrt(np.linalg.inv(information).diagonal())[[0, 2, 1, 3]])


@pytest.mark.parametrize("blend", [None, 0.05])
@pytest.mark.parametrize("method", ["reml", "ml"])
def test_both_factorisations_reach_one_optimum(device, monkeypatch, blend, method):
    herd, fits = Herd(blend, 30, 40), []
    for by_records in (True, False):
        monkeypatch.setattr(plan, "_is_by_records", lambda _, choice=by_records: choice)
        model = herd.model("a ~ age + (1 | K(id)) + (1 | id)")
        fits.append(
            getattr(model, method)(fixed={"id": 0.1}, device=device if by_records else "cpu")
        )
    assert fits[0].loglik == pytest.approx(fits[1].loglik, abs=1e-8)
    assert_close(fits[0].to_frame()["estimate"], fits[1].to_frame()["estimate"], 1e-6)
    assert_close(fits[0].pev("K(id)"), fits[1].pev("K(id)"), 1e-5)
    solved = model.blup(fits[0].variances, tol=1e-10, device="cpu")
    assert_close(fits[1].marker_effects(), solved.marker_effects(), 1e-5)


def test_random_slopes_and_a_singular_covariance(factorisation):
    herd, formula = Herd(0.05), "a ~ age + (1 + w | K(id))"
    variances = {"K(id)": np.outer([1, -0.4], [1, -0.4]), "residual": 1}
    dense = herd.model(formula, Covariance(herd.K, np.arange(1, 46))).blup(variances, tol=1e-11)
    fit = herd.model(formula).blup(variances, tol=1e-11)
    assert_close(fit.random["K(id)"], dense.random["K(id)"])
    rows = herd.data.dropna(subset="a")
    Z = np.einsum("ri,re->rie", np.eye(45)[rows["id"] - 1], np.c_[rows["w"] ** 0, rows["w"]])
    Z, G = Z.reshape(len(rows), -1), np.kron(herd.K, variances["K(id)"])
    V, X = Z @ G @ Z.T + np.diag(1 / rows["w"]), np.c_[rows["w"] ** 0, rows["age"]]
    assert_close(fit.pev("K(id)"), reml.pev(X, V, Z, G))


@pytest.mark.parametrize("blend", [None, 0.05])
def test_sampled_pev(blend):
    herd = Herd(blend)
    fit = herd.model().blup(herd.variances)
    sampled = fit.pev("K(id)", method="sampled", n_resamples=800)
    assert_allclose(sampled, fit.pev("K(id)"), rtol=0.15)


@pytest.mark.parametrize("blend", [None, 0])
def test_marker_effects_give_the_breeding_values(device, blend):
    herd = Herd(blend, 12, 8)
    fit = herd.model().blup(herd.variances, tol=1e-10)
    values = herd.values.reshape(-1, 2)[herd.genotyped]
    summed = genomic.centred(herd.calls) @ fit.marker_effects().to_numpy()
    assert_close(summed, values - values.mean(axis=0))
    assert_close(fit.predict_genotypes(herd.genotypes), values)


def test_new_genotypes_are_matched_by_marker_and_allele():
    herd, rng = Herd(None), np.random.default_rng(8)
    markers = pd.DataFrame({"allele": "A", "other": "C"}, [f"m{j}" for j in range(24)])
    fit = herd.model(relation=Genotypes(herd.calls, range(1, 46), markers)).blup(herd.variances)
    calls, flipped, order = herd.calls[:3].copy(), rng.random(24) < 0.5, rng.permutation(24)
    calls[:, flipped], markers.loc[flipped] = 2 - calls[:, flipped], ("c", "a")
    new = Genotypes(calls[:, order], list("xyz"), markers.iloc[order])
    assert_close(fit.predict_genotypes(new).loc[list("xyz")], fit.random["K(id)"][:3])
    with pytest.warns(UserWarning, match="4 of the fit's 24 markers are absent"):
        fewer = fit.predict_genotypes(new.select(markers=markers.index[4:]))
    assert_close(fewer, genomic.centred(herd.calls)[:3, 4:] @ fit.marker_effects()[4:].to_numpy())
    half = new.select(markers=markers.index[12:])
    with pytest.raises(InputError, match="only 12 of the fit's 24 markers"):
        fit.predict_genotypes(half)
    with pytest.warns(UserWarning, match="12 of the fit's 24 markers are absent"):
        fit.predict_genotypes(half, min_overlap=0.5)
    with pytest.raises(InputError, match="no marker is one of the fit's"):
        fit.predict_genotypes(Genotypes([[1]], ["x"], ["other"]))
    with pytest.raises(InputError, match="there are 1 and not 24"):
        fit.predict_genotypes(Genotypes([[1]], ["x"]))


@pytest.fixture
def three_markers():
    """A fit that counts G against A, and what ridge regression predicts from copies of G."""
    rng = np.random.default_rng(1)
    calls = rng.integers(3, size=(40, 3))
    y, markers = rng.normal(calls @ [2, -1, 0.5]), {"allele": "G", "other": "A"}
    genotypes = Genotypes(calls, range(40), pd.DataFrame(markers, ["m1", "m2", "m3"]))
    model = Model("y ~ (1 | G(id))", {"id": range(40), "y": y}, relations={"G": genotypes})
    z, p = calls - calls.mean(axis=0), calls.mean(axis=0) / 2
    effects = np.linalg.solve(z.T @ z + (2 * p * (1 - p)).sum() * np.eye(3), z.T @ y)
    fit = model.blup({"G(id)": 1, "residual": 1}, tol=1e-12)
    return fit, lambda copies: (copies - 2 * p) @ effects


@pytest.mark.parametrize(
    ("alleles", "calls", "copies"),
    [
        ([("A", None)], [1], 1),
        ([("A", None)], [2], 0),
        ([("0", "G")], [0], 2),
        ([("0", "A")], [0], 0),
        ([("T", "A"), ("G", "A")], [0, 2], 2),
        ([("0", None)], [0], None),
        ([("A", "G,T")], [1], None),
        ([("G", "A")], [np.nan], None),
    ],
)
def test_a_marker_counts_only_if_its_allele_is_certain(three_markers, alleles, calls, copies):
    fit, predicted = three_markers
    names = ["m1"] * len(alleles) + ["m2", "m3"]
    markers = pd.DataFrame([*alleles, ("G", "A"), ("G", "A")], names, ["allele", "other"])
    new = Genotypes([[*calls, 1, 2]], ["x"], markers)
    if copies is None:
        with pytest.raises(InputError, match=r"only 2 of the fit's 3 markers: 'm1'.*min_overlap"):
            fit.predict_genotypes(new)
    else:
        assert_allclose(fit.predict_genotypes(new), predicted(np.array([copies, 1, 2])))


@pytest.mark.parametrize("allele", ["G", "T", "1", "B"])
def test_another_counted_allele_is_the_other_one_only_in_the_same_coding(allele):
    herd, names = Herd(None), range(24)
    genotypes = Genotypes(herd.calls, range(1, 46), pd.DataFrame({"allele": "C"}, names))
    fit = herd.model(relation=genotypes).blup(herd.variances)
    new = Genotypes(2 - herd.calls, range(1, 46), pd.DataFrame({"allele": allele}, names))
    if allele == "T":
        assert_close(fit.predict_genotypes(new), fit.random["K(id)"])
    else:
        with pytest.raises(InputError, match="may be either of the fit's"):
            fit.predict_genotypes(new)


def test_each_animal_needs_enough_calls(three_markers):
    fit, predicted = three_markers
    new = Genotypes([[0, 1, 2], [np.nan, 1, 2]], ["x", "y"], ["m1", "m2", "m3"])
    with pytest.raises(InputError, match="'y' with 2 of the fit's 3 markers"):
        fit.predict_genotypes(new)
    assert_allclose(fit.predict_genotypes(new, min_overlap=0.6).loc["x"], predicted(np.arange(3)))


def test_markers_without_names_keep_their_numbers_in_a_selection():
    herd = Herd(None)
    fit = herd.model(relation=herd.genotypes.select(markers=range(2, 25))).blup(herd.variances)
    assert_close(fit.predict_genotypes(herd.genotypes), fit.random["K(id)"])
    with pytest.warns(UserWarning, match="1 of the fit's 23 markers"):
        others = fit.predict_genotypes(herd.genotypes.select(markers=range(1, 24)))
    effects = fit.marker_effects().to_numpy()[:-1]
    assert_close(others, genomic.centred(herd.calls)[:, 1:-1] @ effects)


def test_recorded_animals_without_genotypes_are_refused_or_unrelated(factorisation):
    herd = Herd(None)
    with pytest.raises(InputError, match=r"not in the genotypes.*ungenotyped='unrelated'"):
        herd.model(relation=herd.genotypes.select(range(1, 41)))
    lenient = Genotypes(herd.calls, range(1, 46), ungenotyped="unrelated")
    with pytest.warns(UserWarning, match="not in the genotypes"):
        fit = herd.model(relation=lenient.select(range(1, 41))).blup(herd.variances)
    K = np.eye(45)
    K[:40, :40] = genomic.vanraden(herd.calls[:40])
    dense = herd.model(relation=Covariance(K, range(1, 46))).blup(herd.variances)
    ids = fit.random["K(id)"].index
    assert_close(fit.random["K(id)"], dense.random["K(id)"].loc[ids], 1e-6)
    assert_close(fit.reliability("K(id)"), dense.reliability("K(id)").loc[ids], 1e-6)
    with pytest.raises(InputError, match="no id in id is in the genotypes"):
        herd.model(relation=Genotypes(np.eye(2), ["x", "y"]))


def test_single_step_with_strangers_and_no_ancestors():
    genotypes, data = (
        Genotypes(np.eye(3), [1, 2, 9]),
        pd.DataFrame({"id": [1, 3, 9, 8], "y": [1, 2, 4, 0]}),
    )
    with pytest.warns(UserWarning, match="1 genotyped animal.* not in the pedigree, such as '9'"):
        H = SingleStep(Pedigree([1, 2, 3], [0, 0, 1], [0, 0, 2]), genotypes)
    with pytest.warns(UserWarning, match="such as '8'"):
        fit = Model("y ~ 0 + (1 | H(id))", data, relations={"H": H}).blup(
            {"H(id)": 1, "residual": 1}
        )
    A = mixed.relationships([0, 0, 1, 0, 0], [0, 0, 2, 0, 0])
    K, Z = (
        genomic.single_step(A, genomic.vanraden(np.eye(3)), [0, 1, 3], 0.05, True),
        np.eye(5)[[0, 2, 3, 4]],
    )
    assert_close(
        fit.random["H(id)"], K @ Z.T @ np.linalg.solve(Z @ K @ Z.T + np.eye(4), data["y"]), 1e-7
    )


@pytest.mark.parametrize(
    ("parents", "options", "message"),
    [
        ({"ids": ["x", "y"]}, {}, "no genotyped animal is in the pedigree"),
        ({"sires": ["g", 0], "groups": ["g"]}, {}, "no genetic groups"),
        ({}, {"blend": 5}, "blend must be"),
    ],
)
def test_single_step_refuses(parents, options, message):
    pedigree = Pedigree(**{"ids": [1, 2], "sires": [0, 0], "dams": [0, 0]} | parents)
    with pytest.raises(InputError, match=message):
        SingleStep(pedigree, Genotypes(np.eye(2), [1, 2]), **options)


def test_g_is_not_formed_where_it_would_not_fit(wheat):
    with gpustat.config(memory="8MB"):
        with pytest.raises(InputError, match="use method='stochastic'"):
            wheat("env1").reml(method="exact")
        fit = wheat("env1").reml(rng=1)
        assert fit.method == "stochastic REML"
        assert np.isnan(fit.loglik)


def test_cross_validation_refits_without_each_fold():
    herd = Herd(0.05)
    herd.data["family"] = herd.data["id"] % 3
    result = herd.model().cross_validate(herd.variances, folds="family")
    predictions = result.to_frame().set_index(["trait", "fold", "id"])["predicted"].sort_index()
    herd.data = herd.data[herd.data["family"] != 1]
    alone = herd.model().blup(herd.variances).random["K(id)"]["b"]
    assert_close(predictions["b", "1"], alone[predictions["b", "1"].index], 1e-6)
    with pytest.raises(InputError, match="in several folds"):
        herd.model().cross_validate(herd.variances, folds="age")


def test_cross_validation_estimates_the_true_accuracy():
    herd = datasets.dairy(2000)
    genotypes = datasets.genotypes(herd.pedigree, herd.data["id"].unique(), 300)
    model = Model("y ~ C(hys) + (1 | G(id)) + (1 | id)", herd.data, relations={"G": genotypes})
    variances = {"G(id)": 0.3, "id": 0.2, "residual": 0.5}
    truth = model.simulate(variances, rng=1)
    result = model.with_response(truth).cross_validate(variances, rng=2)
    predicted = result.to_frame().set_index("id")["predicted"]
    summary = result.summary().loc["y"]
    assert summary["accuracy"] == pytest.approx(
        predicted.corr(truth.random["G(id)"].iloc[:, 0]), abs=0.06
    )
    assert summary["slope"] == pytest.approx(1, abs=0.15)
    assert "predictive_ability" in repr(result)


@pytest.mark.parametrize("blend", [None, 0.05])
def test_an_earlier_fit_is_a_good_start(blend):
    herd = Herd(blend)
    fit = herd.model().blup(herd.variances, tol=1e-9)
    again = herd.model().blup(herd.variances, tol=1e-8, start=fit)
    assert again.iterations <= 1 < fit.iterations
    assert_close(again.random["K(id)"], herd.values, 1e-6)
