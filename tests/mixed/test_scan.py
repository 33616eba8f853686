import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gpustat import InputError, datasets
from gpustat.mixed import Genotypes, Model, Pedigree, SingleStep
from gpustat.mixed._relations.dosages import Dosages
from tests.mixed.cases import assert_close
from tests.oracles import genomic, mixed

pytestmark = pytest.mark.usefixtures("one_thread")
VARIANCES = {"K(id)": 4.0, "residual": 2.0}


def families(count, size, markers):
    """Full sibs, whose markers tell their families apart."""
    ids = np.arange(count * size) + 2 * count + 1
    sires = np.arange(count * size) // size + 1
    pedigree = Pedigree(ids, sires, sires + count)
    return pedigree, datasets.genotypes(pedigree, ids, markers, rng=1)


@pytest.mark.parametrize("kind", ["G", "A", "H"])
def test_each_marker_is_tested_as_a_fixed_effect(device, kind):
    rng = np.random.default_rng(1)
    ids, sires, dams = mixed.random_pedigree(rng, 20)
    A, pedigree = mixed.relationships(sires, dams), Pedigree(ids, sires, dams)
    genotyped = rng.permutation(20)[: 12 if kind == "H" else 20]
    calls = np.c_[genomic.random_calls(rng, len(genotyped), 6, 0.05), np.zeros(len(genotyped))]
    calls[:2, :6] = [[0], [2]]
    genotypes, G = Genotypes(calls, ids[genotyped]), genomic.vanraden(calls)
    relation, K = {
        "A": (pedigree, A),
        "G": (genotypes, genomic.single_step(A, G, genotyped, 0, False)),
        "H": (SingleStep(pedigree, genotypes), genomic.single_step(A, G, genotyped, 0.05, True)),
    }[kind]
    animal = np.r_[:20, 5:15]
    data = pd.DataFrame({"id": ids[animal], "age": rng.normal(size=30), "y": rng.normal(9, 3, 30)})
    fit = Model("y ~ age + (1 | K(id))", data, relations={"K": relation}).blup(VARIANCES, tol=1e-11)
    scan = fit.scan(genotypes if kind == "A" else None, n_resamples=8, rng=1).to_frame()
    imputed = A[:, genotyped] @ np.linalg.solve(
        A[np.ix_(genotyped, genotyped)], genomic.centred(calls)
    )
    for marker in range(6):
        X = np.c_[np.ones(30), data["age"], imputed[animal, marker]]
        fixed, se, _ = mixed.blup(data["y"], X, [(np.eye(20)[animal], 4 * K)], 2 * np.eye(30))
        reference = fixed[2], se[2], 2 * stats.norm.sf(abs(fixed[2] / se[2]))
        assert_close(scan[["effect", "se", "pvalue"]].iloc[marker], reference)
    assert scan[["effect", "pvalue", "pvalue_genomewide"]].iloc[6].isna().all()


@pytest.mark.parametrize("method", ["exact", "sampled"])
def test_the_threshold_keeps_its_error_rate_among_relatives(method):
    """New data come from dense algebra, and are tested by it against the scan's threshold."""
    rng, (_, genotypes) = np.random.default_rng(2), families(6, 25, 400)
    calls = genotypes.to_frame().to_numpy(float)
    V, Z = 4 * genomic.vanraden(calls) + 2 * np.eye(150), genomic.centred(calls)
    y = np.linalg.cholesky(V) @ rng.normal(size=(150, 4000))
    data = pd.DataFrame({"id": genotypes.ids, "y": y[:, 0]})
    fit = Model("y ~ (1 | K(id))", data, relations={"K": genotypes}).blup(VARIANCES)
    scan = fit.scan(method=method, n_resamples=999, rng=3)
    varies = scan.statistic.notna().to_numpy()
    statistics = (Z.T @ np.linalg.solve(V, y) * scan.markers[["se"]].to_numpy())[varies]
    assert_close(statistics[:, 0], scan.statistic[varies], 1e-6)
    assert (abs(statistics).max(axis=0) > scan.threshold()).mean() == pytest.approx(0.05, abs=0.02)
    # Without the relationships, even Bonferroni's threshold is nearly always passed.
    naive = (Z[:, varies] / Z[:, varies].std(axis=0)).T @ (y / y.std(axis=0)) / np.sqrt(150)
    assert (abs(naive).max(axis=0) > stats.norm.isf(0.025 / 400)).mean() > 0.8


def test_the_error_rate_holds_with_estimated_variances():
    _, genotypes = families(6, 15, 200)
    model = Model(
        "y ~ (1 | K(id))", {"id": genotypes.ids, "y": range(90)}, relations={"K": genotypes}
    )
    scans = [
        model.with_response(model.simulate(VARIANCES, rng=seed))
        .reml()
        .scan(n_resamples=39, rng=seed)
        for seed in range(100)
    ]
    assert sum(scan.pvalue_genomewide.min() <= 0.1 for scan in scans) <= stats.binom.isf(
        0.02, 100, 0.1
    )
    assert np.mean([scan.inflation for scan in scans]) == pytest.approx(1, abs=0.1)


def test_a_large_effect_is_found_and_drawn():
    _, genotypes = families(10, 30, 600)
    name = (genotypes.markers["frequency"] - 0.5).abs().idxmin()
    data = pd.DataFrame({"id": genotypes.ids, "x": genotypes.to_frame()[name].to_numpy(), "y": 1})
    model = Model("y ~ (1 | K(id))", data, relations={"K": genotypes})
    data["y"] = model.simulate(VARIANCES, rng=1).y["y"] + 3 * data["x"]
    fit = model.with_response(data["y"]).blup(VARIANCES)
    exact, sampled = (
        fit.scan(method=method, n_resamples=199, rng=1) for method in ("exact", "sampled")
    )
    assert exact.pvalue.idxmin() == sampled.pvalue.idxmin() == name
    assert ((exact.pvalue_genomewide <= 0.05) == (exact.statistic.abs() > exact.threshold())).all()
    assert np.log(sampled.markers["se"] / exact.markers["se"]).std() < 0.06
    assert name in repr(pickle.loads(pickle.dumps(exact)))
    axes = exact.plot()
    assert len(axes.get_xticks()) == 6
    assert max(np.nanmax(line.get_ydata()) for line in axes.lines) == pytest.approx(
        -np.log10(exact.pvalue.min())
    )
    pytest.importorskip("matplotlib.pyplot").close(axes.figure)
    conditioned = Model("y ~ x + (1 | K(id))", data, relations={"K": genotypes}).blup(VARIANCES)
    for method in ("exact", "sampled"):
        assert np.isnan(conditioned.scan(method=method, n_resamples=19).statistic[name])


@pytest.mark.parametrize("method", ["exact", "sampled"])
def test_dosages_are_tested_as_they_are_and_g_takes_the_nearest_calls(device, method):
    rng = np.random.default_rng(5)
    values = np.where(rng.random((30, 9)) < 0.1, np.nan, rng.integers(33, size=(30, 9)) / 16)
    values[:, 0], values[:, 1] = values[:, 0] / 8, 0.75  # The first rounds to 0 throughout.
    data = {"id": range(28), "y": rng.normal(size=28)}
    fit = Model("y ~ (1 | K(id))", data, relations={"K": Dosages(values, range(30))}).blup(
        VARIANCES
    )
    markers = fit.scan(method=method, n_resamples=8, rng=1).markers
    V = 4 * genomic.vanraden(np.rint(values))[:28, :28] + 2 * np.eye(28)
    Z, weights = np.nan_to_num(values[:28] - np.nanmean(values[:28], axis=0)), np.linalg.inv(V)
    P = weights - np.outer(weights.sum(axis=0), weights.sum(axis=0)) / weights.sum()
    is_tested = np.arange(9) != 1
    assert (markers["se"].notna() == is_tested).all()
    scores = markers["effect"] / markers["se"] ** 2
    assert_close(scores[is_tested], (data["y"] @ P @ Z)[is_tested], 1e-6)
    if method == "exact":
        assert_close(markers["se"][is_tested] ** -2, (Z * (P @ Z)).sum(axis=0)[is_tested])


def small_scan(markers=None, **options):
    rng = np.random.default_rng(4)
    genotypes = Genotypes(rng.integers(3, size=(30, 8)), range(30), markers)
    data = {"id": range(30), "y": rng.normal(size=30)}
    fit = Model("y ~ (1 | K(id))", data, relations={"K": genotypes}).blup(VARIANCES)
    return fit.scan(rng=1, **options)


@pytest.mark.parametrize("method", ["exact", "sampled"])
def test_no_resamples_give_the_tests_without_a_threshold(method):
    scan = small_scan(method=method, n_resamples=0)
    assert scan.pvalue.equals(small_scan(method=method).pvalue)
    assert scan.null_distribution.size == 0
    assert np.isnan(scan.threshold())
    assert scan.pvalue_genomewide.isna().all()
    assert "threshold" not in repr(scan)


@pytest.mark.parametrize(
    "unplaced",
    [
        [("1", -9), ("2", -9), ("2", -9)],
        [("0", 0), ("0", 0), ("1", 0)],
        [(None, np.nan), ("2", np.nan), ("chrUn", 70_000)],
    ],
)
def test_unplaced_markers_are_drawn_apart(unplaced):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    placed = [("1", 5e6), ("1", 6e6), ("1", 9e6), ("2", 1e6), ("2", 2e6)]
    markers = pd.DataFrame(unplaced + placed, list("abcdefgh"), ["chromosome", "position"])
    scan = small_scan(markers, n_resamples=0)
    axes = scan.plot()
    assert [label.get_text() for label in axes.get_xticklabels()] == ["1", "2", "unplaced"]
    x, y = np.concatenate([line.get_xydata() for line in axes.lines]).T
    assert np.diff(x[:3]).tolist() == [1e6, 3e6]
    assert (np.diff(x) > 0).all()
    assert y == pytest.approx(-np.log10(np.roll(scan.pvalue, -3)))
    pyplot.close(axes.figure)


def test_what_cannot_be_scanned(tits):
    fit = tits("tarsus ~ (1 | A(animal))").blup({"A(animal)": 1, "residual": 1})
    with pytest.raises(InputError, match="give the Genotypes"):
        fit.scan()
    with pytest.raises(InputError, match="no record is of a genotyped animal"):
        fit.scan(Genotypes(np.eye(2), ["x", "y"]))
    with pytest.raises(InputError, match=r"826 record.* without genotypes. Leave them out"):
        fit.scan(Genotypes(np.eye(2), datasets.bluetits()[0]["animal"][:2]))
    with pytest.raises(InputError, match="has no markers"):
        fit.marker_effects()
