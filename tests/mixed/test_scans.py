"""Scans that leave chromosomes out, and scans of several traits."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

from gpustat import InputError
from gpustat.mixed import Genotypes, Model, Pedigree, SingleStep
from gpustat.mixed._inference.association import chromosomes
from gpustat.mixed._results.scan import normal_deviates
from tests.mixed.cases import assert_close
from tests.mixed.test_scan import VARIANCES, families
from tests.oracles import genomic, mixed

pytestmark = pytest.mark.usefixtures("one_thread")
CHROMOSOMES = np.array(["1", "2", "X", "0"] * 10)  # They are mixed up, and 0 is none.


def mapped(calls, ids, names=CHROMOSOMES):
    return Genotypes(calls, ids, pd.DataFrame({"chromosome": names}))


def generalised_least_squares(y, X, V):
    covariance = np.linalg.inv(X.T @ np.linalg.solve(V, X))
    return covariance @ X.T @ np.linalg.solve(V, y), covariance


@pytest.mark.parametrize("kind", ["one record", "repeated", "single-step"])
def test_each_marker_is_tested_without_its_chromosome(device, kind):
    rng = np.random.default_rng(1)
    ids, sires, dams = mixed.random_pedigree(rng, 25)
    A, genotyped = mixed.relationships(sires, dams), rng.permutation(25)
    genotyped = genotyped[:18] if kind == "single-step" else genotyped
    calls = genomic.random_calls(rng, len(genotyped), 40, 0.05 * (kind == "repeated"))
    calls[:2] = [[0], [2]]
    relation = genotypes = mapped(calls, ids[genotyped])
    if kind == "single-step":
        relation = SingleStep(Pedigree(ids, sires, dams), genotypes, tune=False)
    animal = np.arange(25 if kind == "one record" else 90) % 25
    data = pd.DataFrame({"id": ids[animal], "y": rng.normal(9, 3, len(animal))})
    fit = Model("y ~ (1 | K(id))", data, relations={"K": relation}).blup(VARIANCES)
    scan = fit.scan(loco=True, n_resamples=8, rng=1)
    assert scan.loco
    spread = A[:, genotyped] @ np.linalg.inv(A[np.ix_(genotyped, genotyped)])
    for marker in range(8):
        others = (CHROMOSOMES[marker] != CHROMOSOMES) | (CHROMOSOMES == "0")
        G, blend = genomic.vanraden(calls[:, others]), 0.05 * (kind == "single-step")
        K = genomic.single_step(A, G, genotyped, blend, False)[np.ix_(animal, animal)]
        X = np.c_[np.ones(len(animal)), (spread @ genomic.centred(calls))[animal, marker]]
        fixed, covariance = generalised_least_squares(data["y"], X, 4 * K + 2 * np.eye(len(K)))
        wanted = fixed[1], covariance[1, 1] ** 0.5
        assert_close(scan.markers[["effect", "se"]].iloc[marker], wanted)


@pytest.fixture(scope="module")
def sibs():
    """The trait has one large effect, on the third of six chromosomes."""
    _, genotypes = families(10, 20, 600)
    markers = genotypes.markers
    name = (markers["frequency"] - 0.5).abs()[markers["chromosome"].astype(str) == "3"].idxmin()
    data = pd.DataFrame({"id": genotypes.ids, "y": 1.0})
    model = Model("y ~ (1 | K(id))", data, relations={"K": genotypes})
    data["y"] = model.simulate(VARIANCES, rng=1).y["y"] + 2 * genotypes.to_frame()[name].to_numpy()
    return data, genotypes, name


@pytest.mark.parametrize("fixed", [None, {"residual": 2.0}])
def test_one_call_equals_a_fit_without_the_chromosome(sibs, fixed):
    data, genotypes, name = sibs
    fit = Model("y ~ (1 | K(id))", data, relations={"K": genotypes}).reml(fixed=fixed)
    scan = fit.scan(loco=None, n_resamples=0)
    is_on = genotypes.markers["chromosome"].astype(str) == "3"
    others = Model("y ~ (1 | K(id))", data, relations={"K": genotypes.select(markers=~is_on)})
    by_hand = others.reml(fixed=fixed).scan(genotypes.select(markers=is_on), n_resamples=0)
    assert_close(scan.statistic[is_on].dropna(), by_hand.statistic.dropna(), 1e-3)
    assert scan.pvalue[name] < fit.scan(n_resamples=0).pvalue[name] / 10
    assert "left out" in repr(scan)


def test_sampled_errors_follow_the_exact_ones_without_a_chromosome(sibs):
    data, genotypes, _ = sibs
    fit = Model("y ~ (1 | K(id))", data, relations={"K": genotypes}).blup(VARIANCES)
    exact, sampled = (fit.scan(loco=True, method=way, rng=1) for way in ("exact", "sampled"))
    differences = np.log(sampled.markers["se"] / exact.markers["se"])
    assert abs(differences.mean()) < 0.03
    assert differences.std() < 0.1
    assert sampled.threshold() == pytest.approx(exact.threshold(), rel=0.06)


def test_a_chromosome_without_effects_has_no_inflation():
    """The families differ through the other chromosomes, which inflates a plain regression."""
    _, genotypes = families(30, 10, 2400)
    is_null = genotypes.markers["chromosome"].astype(str) == "1"
    data = {"id": genotypes.ids, "y": np.arange(300.0)}
    truth = Model("y ~ (1 | K(id))", data, relations={"K": genotypes.select(markers=~is_null)})
    model = Model("y ~ (1 | K(id))", data, relations={"K": genotypes})
    null, statistics = genotypes.select(markers=is_null), []
    for seed in range(40):
        fit = model.with_response(truth.simulate(VARIANCES, rng=seed)).reml()
        statistics.append(fit.scan(null, loco=True, n_resamples=0).statistic)
    assert np.nanmedian(np.square(statistics)) / stats.chi2.median(1) == pytest.approx(1, abs=0.05)


def small_fit(names, traits="y"):
    rng = np.random.default_rng(2)
    calls = rng.integers(3, size=(30, 40))
    data = {"id": range(30), "y": rng.normal(size=30), "z": rng.normal(size=30)}
    model = Model(f"{traits} ~ (1 | K(id))", data, relations={"K": mapped(calls, range(30), names)})
    return model.blup(dict.fromkeys(VARIANCES, np.eye(len(model.traits)))), calls


def test_chromosomes_are_matched_however_they_are_spelt():
    fit, calls = small_fit(CHROMOSOMES)
    other = mapped(calls, range(30), ["chr01", "Chr2", "chrx", "chrUn"] * 10)
    assert_close(*(fit.scan(g, loco=True, n_resamples=0).statistic for g in (other, None)))
    with pytest.raises(InputError, match=r"like 'NC_1', and the model's are on .* '1'"):
        fit.scan(mapped(calls, range(30), ["NC_1"] * 40), loco=True)
    fit, _ = small_fit(["7"] * 40)
    assert not fit.scan(loco=None, n_resamples=0).loco
    with pytest.raises(InputError, match="on several chromosomes, but they are on 1"):
        fit.scan(loco=True)


def test_many_scaffolds_are_left_out_in_groups(monkeypatch):
    monkeypatch.setattr(chromosomes, "MAX_PARTS", 4)
    scaffolds, groups = (small_fit(np.arange(40) // size + 1)[0] for size in (2, 10))
    assert_close(*(fit.scan(loco=True, n_resamples=0).statistic for fit in (scaffolds, groups)))


@pytest.mark.parametrize(("relation", "markers"), [("G", 40), ("A", 40), ("A", 5)])
def test_traits_of_one_model_are_tested_together(device, relation, markers):
    rng = np.random.default_rng(3)
    ids, sires, dams = mixed.random_pedigree(rng, 24)
    calls = genomic.random_calls(rng, 24, markers, 0.05)
    calls[:2] = [[0], [2]]
    genotypes = Genotypes(calls, ids)
    K = genomic.vanraden(calls) if relation == "G" else mixed.relationships(sires, dams)
    y = rng.normal(size=(24, 2)) * [1, 30]
    y[3:7, 0] = y[9:12, 1] = np.nan
    genetic, residual = np.array([[1, 10], [10, 400]]), np.array([[2, -9], [-9, 700]])
    model = Model(
        "a + b ~ (1 | K(id))",
        {"id": ids, "a": y[:, 0], "b": y[:, 1]},
        relations={"K": genotypes if relation == "G" else Pedigree(ids, sires, dams)},
    )
    scans = model.blup({"K(id)": genetic, "residual": residual}).scan(genotypes, rng=1)
    seen = ~np.isnan(y.ravel())
    V = (np.kron(K, genetic) + np.kron(np.eye(24), residual))[np.ix_(seen, seen)]
    null = linalg.cholesky(V, lower=True) @ rng.normal(size=(len(V), 3000))
    largest = np.zeros((2, 3000))
    for marker, column in enumerate(genomic.centred(calls).T):
        X = np.kron(np.c_[np.ones(24), column], np.eye(2))[seen]
        fixed, covariance = generalised_least_squares(np.c_[y.ravel()[seen], null], X, V)
        effects, errors = fixed[2:], covariance.diagonal()[2:] ** 0.5
        chisq = (effects * np.linalg.solve(covariance[2:, 2:], effects)).sum(axis=0)
        assert_close(scans.effect.iloc[marker], effects[:, 0])
        assert_close(scans.se.iloc[marker], errors)
        assert_close(scans.joint.pvalue.iloc[marker], stats.chi2.sf(chisq[0], 2))
        deviates = abs(effects[1] / errors[1]), stats.norm.isf(stats.chi2.sf(chisq, 2) / 2)
        largest = np.maximum(largest, np.array(deviates)[:, 1:])
    thresholds = [[scans["b"].threshold()], [scans.joint.threshold()]]
    assert (largest > thresholds).mean(axis=1) == pytest.approx(0.05, abs=0.02)


def test_the_scans_of_several_traits_are_shown_and_stored():
    fit, _ = small_fit(CHROMOSOMES, "y + z")
    scans = pickle.loads(pickle.dumps(fit.scan(loco=True, n_resamples=19, rng=1)))
    frame = scans.to_frame()
    assert list(scans) == list(frame["trait"].unique()) == ["y", "z"]
    assert_close(frame["pvalue"], scans.pvalue.T.stack())
    assert_close(frame["joint_pvalue"][40:], scans.joint.pvalue)
    assert "y + z jointly" in repr(scans)
    pytest.importorskip("matplotlib.pyplot").close(scans.plot().figure)
    with pytest.raises(InputError, match="needs method='exact'"):
        fit.scan(method="sampled")


def test_a_joint_p_value_that_underflows_keeps_its_deviate():
    chisq = np.array([0, 3, 1200, 5000])
    assert_close(normal_deviates(chisq, 1), chisq**0.5, 1e-6)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_chromosome_is_left_out_within_environments_too(family):
    _, genotypes = families(4, 8, 600)
    counts = np.random.default_rng(1).poisson(4, 64)
    data = {"id": np.tile(genotypes.ids, 2), "site": np.repeat(["a", "b"], 32), "y": counts}
    residual = {"residual": 1} if family == "gaussian" else {}

    def scan(terms, variances):
        model = Model(f"y ~ site + {terms}", data, relations={"K": genotypes}, family=family)
        return model.blup(variances | residual).scan(loco=True, n_resamples=0).statistic.dropna()

    assert_close(
        scan("(1 | K(id):site) + (1 | K(id))", {"K(id)": 1, "K(id):site": 0.5}),
        scan("(0 + site | K(id))", {"K(id)": 1 + 0.5 * np.eye(2)}),
        1e-4,
    )
    with pytest.raises(InputError, match="a term of the ids alone"):
        scan("(1 | K(id):site)", {"K(id):site": 0.5})
    with pytest.raises(InputError, match="no random term has a relation"):
        scan("(1 | id)", {"id": 0.5})
