import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, stats

import gpustat
from benchmarks import ledger
from gpustat import ConvergenceWarning, DataWarning, InputError, datasets
from gpustat._core import diagnostics
from gpustat.bench._suites import WORKLOADS
from gpustat.mixed import (
    Covariance,
    Genotypes,
    HalfT,
    InverseWishart,
    Model,
    Pedigree,
    Precision,
    SingleStep,
)
from tests.mixed.cases import briefly, flock, stored_run_model
from tests.oracles import mixed as oracle
from tests.oracles.posterior import restricted_loglik, weighted_mean

PAIR = np.array([[1, 0.4], [0.4, 0.8]])


def variety(name):
    """A small model of each kind that `blup` takes, and variances for it."""
    data, (ids, sires, dams) = flock()
    relations = {"A": Pedigree(ids, sires, dams)}
    if name == "repeated":
        formula = "y ~ C(pen) + x + (1 | A(id)) + (1 | id) + (1 | day)"
        model = Model(formula, data, relations=relations, weights="w", residual_by="sex")
        values = 0.6, 0.3, 0.2, 1, 0.5
    elif name == "traits":
        formulas = ["y ~ C(pen) + (1 | A(id)) + (1 | id)", "z ~ x + (1 | A(id))"]
        model, values = Model(formulas, data, relations=relations), (PAIR / 2, 0.3, PAIR)
    elif name == "maternal":
        formula = "y ~ x + (1 | A(id, dam)) + (1 | dam) + (x | day)"
        model = Model(formula, data[data["dam"] > 0], relations=relations)
        values = PAIR / 2, 0.2, np.ones((2, 2)), 1
    elif name == "groups":
        parents = [np.where(p == 0, f"G{i}", p.astype(str)) for i, p in enumerate((sires, dams))]
        relations["A"] = Pedigree(ids, *parents, groups=["G0", "G1"])
        with pytest.warns(DataWarning, match="set to 0"):
            model = Model("y ~ x + I(2 * x) + (1 | A(id))", data, relations=relations)
        values = 2, 1
    elif name == "singular":
        markers = np.random.default_rng(1).normal(1, 1, (len(ids), 12))
        relations = {"G": Covariance(markers @ markers.T / 12, ids)}
        model = Model("y + z ~ C(pen) + (1 | G(id)) + (1 | id)", data, relations=relations)
        values = PAIR, 0, PAIR
    elif name == "genomic":
        calls = np.random.default_rng(1).integers(3, size=(len(ids), 25))
        single_step = SingleStep(relations["A"], Genotypes(calls[20:], ids[20:]))
        relations = {"G": Genotypes(calls, ids), "H": single_step}
        model = Model("y ~ x + (1 | G(id)) + (1 | H(id))", data, relations=relations)
        values = 0.5, 0.3, 1
    elif name == "precision":
        # Like single-step's: sparse but for a dense block, with more levels than there are colours.
        data, parents = flock(160)
        markers = np.random.default_rng(1).normal(size=(160, 70)) * (parents[0] > 90)[:, None]
        inverse = Pedigree(*parents).inverse() + markers @ markers.T / 70
        relations = {"H": Precision(inverse, parents[0])}
        model, values = Model("y ~ 0 + (1 | H(id))", data, relations=relations), (1, 1)
    return model, dict(zip(model.components, values, strict=True))


KINDS = "repeated", "traits", "maternal", "groups", "singular", "genomic", "precision"


@pytest.mark.parametrize("name", KINDS)
def test_held_variances_give_blup_and_pev(real_device, name):
    model, variances = variety(name)
    fit = model.blup(variances)
    posterior = briefly(model, 400, 60, 32, fixed=variances)
    # The errors are those of 1,000 effective samples, at 4.5 standard errors.
    for term in model.terms:
        errors = (posterior.random[term] - fit.random[term]).abs()
        assert (errors <= 0.14 * fit.pev(term) ** 0.5 + 1e-9).all(axis=None)
        assert_allclose(posterior.pev(term), fit.pev(term), rtol=0.2, atol=1e-9)
        assert posterior.pev(term).sum(axis=None) == pytest.approx(
            fit.pev(term).sum(axis=None), 0.1
        )
    errors = (posterior.fixed["estimate"] - fit.fixed["estimate"]).abs()
    assert (errors <= 0.14 * fit.fixed["se"].fillna(0) + 1e-9).all()
    assert_allclose(posterior.fixed["se"], fit.fixed["se"], rtol=0.1)
    assert_allclose(posterior.variance_table()["estimate"], fit.variance_table()["estimate"])


@pytest.mark.parametrize(
    ("name", "chains"), [("traits", 3), ("groups", 2), ("singular", 4), ("repeated", 9)]
)
def test_one_seed_gives_one_chain_on_any_device(cuda, name, chains):
    model, _ = variety(name)
    posterior, expected = (
        briefly(model, 4, 2, chains, thin=1 + chains % 2, device=device)
        for device in ("cuda", "cpu")
    )
    assert posterior.device == "cuda:0"
    assert_allclose(posterior.samples, expected.samples, 1e-8, 1e-9)
    assert_allclose(posterior.to_frame()["estimate"], expected.to_frame()["estimate"], 1e-8, 1e-9)
    assert_allclose(posterior.pev(model.terms[0]), expected.pev(model.terms[0]), 1e-8, 1e-9)


def test_one_chain_and_levels_with_thousands_of_records(cuda):
    rng, level = np.random.default_rng(1), np.arange(6300) % 3
    model = Model("y ~ 0 + C(level)", {"level": level, "y": rng.normal(level)})
    posterior, expected = (briefly(model, 4, 0, 1, device=device) for device in ("cuda", "cpu"))
    assert_allclose(posterior.samples, expected.samples, 1e-8)
    assert_allclose(posterior.fixed, expected.fixed, 1e-8)
    assert_allclose(expected.samples.mean(), [1, 0, 1, 2], atol=0.06)


def test_rounding_in_a_dense_matrix_changes_neither_chain_nor_checkpoint(tmp_path):
    data, rng = flock()[0], np.random.default_rng(1)
    markers, runs = rng.normal(size=(40, 36)), []
    for count in (4, 5, 6):
        noisy = markers * (1 + 1e-15 * rng.normal(size=markers.shape))
        relations = {"G": Covariance(noisy @ noisy.T, range(1, 41))}
        model = Model("y ~ x + (1 | G(id))", data, relations=relations)
        runs.append(briefly(model, count, 2, checkpoint=tmp_path / "run"))
    assert_allclose(runs[-1].samples, briefly(model, 6, 2).samples, 1e-6, 1e-6)


def test_threads_change_nothing(monkeypatch):
    monkeypatch.setattr("gpustat.mixed._kernels.gibbs.cpu.ENTRY_COST", 300)
    herd = datasets.dairy(2000)
    model, runs = Model(herd.formula, herd.data, relations={"A": herd.pedigree}), []
    for threads in (1, 5):
        with gpustat.config(threads=threads):
            runs.append(briefly(model, 10, 4, 6))
    assert_array_equal(runs[0].samples, runs[1].samples)
    assert_array_equal(runs[0].random["A(id)"], runs[1].random["A(id)"])


@pytest.mark.parametrize("family", ["gaussian", "threshold"])
def test_neither_threads_nor_blocks_change_the_small_steps(monkeypatch, family):
    expected = briefly(stored_run_model(family), 12, 4, thin=2)
    monkeypatch.setattr("gpustat.mixed._kernels.gibbs.cpu.SHORT_JOB", 0)
    for name in ("SHORTEST_TASK", "MIN_SHARE"):
        monkeypatch.setattr(f"gpustat._backend.programs.{name}", 1)
    with gpustat.config(threads=3):
        posterior = briefly(stored_run_model(family), 12, 4, thin=2)
    assert_array_equal(posterior.samples, expected.samples)
    assert_array_equal(posterior.pev("A(animal)"), expected.pev("A(animal)"))


def test_a_gpu_is_asked_for_little_and_keeps_the_model(simulator):
    trial = WORKLOADS["gibbs"].prepare(1000)
    with ledger.simulated_h100():
        first, second = (ledger.record(trial.run)[0].totals() for _ in range(2))
    assert second["launches"] <= 40  # Fewer than there are sweeps.
    assert second["waits"] <= 5
    assert second["copies"] <= 6
    assert second["bytes_up"] < first["bytes_up"] / 8


def test_simulation_based_calibration():
    """Among the draws, a truth that came from the prior has a uniform rank (Talts et al. 2018)."""
    data, parents = flock(30, 70)
    formula = "y ~ x + (1 | A(id)) + (1 | id)"
    model = Model(formula, data, relations={"A": Pedigree(*parents)})
    priors = {"A(id)": HalfT(0.8, 4), "id": InverseWishart(0.4, 5), "residual": HalfT(1, 6)}
    rng, ranks = np.random.default_rng(5), []
    for seed in range(80):
        drawn = (0.8 * rng.standard_t(4)) ** 2, 2 / rng.chisquare(5), rng.standard_t(6) ** 2
        truth = dict(zip(priors, drawn, strict=True))
        simulated = model.simulate(truth, rng=rng)
        last = briefly(model.with_response(simulated), 4, 36, 16, priors, rng=seed).samples.xs(
            3, level=1
        )
        truth |= {
            "heritability A(id)": drawn[0] / sum(drawn),
            "fixed[Intercept]": 0,
            "A(id) of 30": simulated.random["A(id)"].iloc[-1, 0],
        }
        ranks.append([(last[name] < value).sum() for name, value in truth.items()])
    uniforms = (ranks + rng.random(np.shape(ranks))) / 17
    assert stats.kstest(uniforms, "uniform").pvalue.min() > 0.005


def assert_means_agree(posterior, columns, expected, errors):
    table = posterior.summary().loc[columns]
    errors = np.hypot(errors, table["monte_carlo_error"])
    assert (abs(table["mean"] - expected) < 4 * errors).all()
    assert (errors < 0.05 * table["sd"]).all()


def test_two_traits_with_missing_values_match_importance_sampling():
    """So few records that the priors, and every Jacobian, matter."""
    data, (ids, sires, dams) = flock(8, 12)
    data.loc[data["z"].first_valid_index(), "y"] = np.nan  # A pattern of one record.
    model = Model("y + z ~ (1 | A(id))", data, relations={"A": Pedigree(ids, sires, dams)})
    priors = {"A(id)": HalfT([1, 0.7], 8), "residual": InverseWishart(PAIR, 9)}
    posterior = model.gibbs(600, 50, 64, priors, rng=1)

    rng, count = np.random.default_rng(2), 40_000
    scales = np.sqrt(16 * rng.gamma(0.5, np.square([1, 0.7]), (count, 2)))[:, None]
    genetic = stats.invwishart(9, np.eye(2)).rvs(count, rng) * scales * scales.mT
    residual = stats.invwishart(9, 9 * PAIR).rvs(count, rng)
    y, animals = data[["y", "z"]].to_numpy(), data["id"].to_numpy() - 1
    row, trait = np.nonzero(~np.isnan(y))
    related = oracle.relationships(sires, dams)[np.ix_(animals[row], animals[row])]
    V = genetic[:, trait][..., trait] * related + residual[:, trait][..., trait] * (
        row[:, None] == row
    )
    values = np.hstack(
        [matrices.reshape(count, 4)[:, [0, 1, 3]] for matrices in (genetic, residual)]
    )
    logs = restricted_loglik(y[row, trait], np.eye(2)[trait], V)
    assert_means_agree(posterior, posterior.samples.columns[:6], *weighted_mean(values, logs))


def test_free_variances_with_groups_match_quadrature():
    data, (ids, sires, dams) = flock(10, 24)
    parents = [np.where(p == 0, f"G{i}", p.astype(str)) for i, p in enumerate((sires, dams))]
    pedigree = Pedigree(ids, *parents, groups=["G0", "G1"])
    model = Model("y ~ 0 + (1 | A(id))", data, relations={"A": pedigree})
    posterior = model.gibbs(
        600, 100, 64, {"A(id)": InverseWishart(1, 8)}, fixed={"residual": 1}, rng=1
    )
    shares = np.zeros((len(ids) + 1, 2))
    for animal, pair in zip(ids, zip(sires, dams, strict=True), strict=True):
        shares[animal] = np.mean([shares[p] if p else np.eye(2)[i] for i, p in enumerate(pair)], 0)
    animals, grid = data["id"].to_numpy(), np.linspace(0.01, 30, 3000)
    related = oracle.relationships(sires, dams)[np.ix_(animals - 1, animals - 1)]
    V = grid[:, None, None] * related + np.eye(len(data))
    logs = restricted_loglik(data["y"].to_numpy(), shares[animals], V)
    mean, _ = weighted_mean(grid, logs + stats.invgamma(4, scale=4).logpdf(grid))
    assert_means_agree(posterior, ["A(id)"], mean, 0)


@pytest.fixture(scope="module")
def tit_posterior(tits):
    return tits().gibbs(rng=1, device="cpu")


def test_the_defaults_converge_near_reml(tits, tit_posterior):
    posterior, fit, term = tit_posterior, tits().reml(), "A(animal)"
    assert posterior.converged
    assert posterior.heritability(term) == pytest.approx(fit.heritability(term), abs=0.03)
    assert posterior.heritability_se(term) == pytest.approx(fit.heritability_se(term), rel=0.15)
    assert_allclose(posterior.variance_table()["se"], fit.variance_table()["se"], rtol=0.15)
    assert (posterior.reliability(term) - fit.reliability(term)).abs().median().item() < 0.02
    birds = datasets.bluetits()[0]
    assert_allclose(posterior.predict(birds), fit.predict(birds), atol=0.1)
    low, high = posterior.heritability_interval(term, 0.9)
    assert posterior.samples[f"heritability {term}"].between(low, high).mean() == pytest.approx(0.9)
    # An interval from two sums is that of the draws, for the levels whose draws are kept.
    traced = posterior.summary().filter(like=f"{term} of ", axis=0)
    intervals = posterior.interval(term).loc[traced.index.str.removeprefix(f"{term} of ")]
    assert_allclose(intervals, traced[["low", "high"]], atol=0.07)


def test_a_posterior_prints_pickles_and_plots(tit_posterior):
    text = repr(tit_posterior)
    assert "Prior of fosternest: HalfT(0.9253, df=2)" in text
    assert repr(pickle.loads(pickle.dumps(tit_posterior))) == text
    pyplot = pytest.importorskip("matplotlib.pyplot")
    figure = tit_posterior.plot_traces()
    assert len(figure.axes) == 8
    assert_array_equal(figure.axes[0].lines[2].get_ydata(), tit_posterior.samples["A(animal)"][2])
    assert len(tit_posterior.plot().lines[0].get_ydata()) == 1040
    pyplot.close("all")


def test_units_and_origins_change_nothing(tits):
    birds = datasets.bluetits()[0]
    plain = briefly(tits(), 20, 10)
    moved = briefly(
        tits(tarsus=1e6 + 50 * birds["tarsus"], hatchdate=birds["hatchdate"] + 99), 20, 10
    )
    assert_allclose(moved.random["A(animal)"] / 50, plain.random["A(animal)"], atol=1e-7)
    assert moved.heritability("A(animal)") == pytest.approx(plain.heritability("A(animal)"))


def test_the_default_priors_follow_the_units_of_weights():
    data = flock()[0]
    plain, heavy = (
        briefly(Model("y ~ (1 | day)", data, weights=data["w"] * k), 9, 4) for k in (1, 1e4)
    )
    assert_allclose(heavy.samples["residual"] / 1e4, plain.samples["residual"])


def test_an_intercept_mixes_beside_large_random_effects():
    rng, batch = np.random.default_rng(1), np.arange(2000) % 10
    data = {"batch": batch, "y": rng.normal(0, 5, 10)[batch] + rng.normal(size=2000)}
    posterior = Model("y ~ (1 | batch)", data).gibbs(300, 50, rng=1)
    assert posterior.diagnostics.loc["fixed[Intercept]", "ess"] > 600


def test_traits_that_share_no_record_have_no_residual_covariance():
    data, parents = flock()
    data["y"] = data["y"].where(data["z"].isna())
    posterior = briefly(
        Model("y + z ~ (1 | A(id))", data, relations={"A": Pedigree(*parents)}), 20, 4
    )
    assert not posterior.samples["residual[y, z]"].any()
    assert posterior.correlation_se("A(id)").iloc[0, 1] > 0
    assert posterior.heritability_interval("A(id)").shape == (2, 2)


def test_a_short_run_warns_and_thinning_keeps_every_third_sweep(tits):
    with pytest.warns(ConvergenceWarning, match="R-hat of"):
        whole = tits().gibbs(12, 4, rng=1)
    assert "NOT converged" in repr(whole)
    thinned = briefly(tits(), 4, 4, thin=3)
    assert_array_equal(thinned.samples, whole.samples.iloc[2::3])


def test_diagnostics_against_theory():
    noise = np.random.default_rng(1).normal(size=(4, 20_000))
    draws = signal.lfilter([0.6], [1, -0.8], noise)  # Unit variance, and 9 draws are worth 1.
    assert diagnostics.bulk_ess(np.exp(3 * draws)) == pytest.approx(draws.size / 9, rel=0.1)
    assert diagnostics.monte_carlo_error(draws) == pytest.approx((9 / draws.size) ** 0.5, rel=0.05)
    assert diagnostics.rhat(draws) < 1.002
    odd = np.array([[0], [0], [0], [1]])
    for unmixed in (draws + odd, draws * (1 + 2 * odd), draws + np.linspace(0, 2, 20_000)):
        assert diagnostics.rhat(unmixed) > 1.08


def test_diagnostics_of_several_quantities_are_those_of_each():
    draws = np.random.default_rng(1).normal(size=(3, 41)).cumsum(axis=1)
    tied, held = draws.round(), np.full(draws.shape, 0.1)
    table = diagnostics.table([draws, tied, held, stats.rankdata(tied).reshape(tied.shape)])
    assert_allclose(table[:2], np.vstack([diagnostics.table([each]) for each in (draws, tied)]))
    assert_array_equal(table[2], [np.nan, np.nan, 0])
    assert table[3, 1] == pytest.approx(table[1, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_samples": 1}, "n_samples"),
        ({"chains": 0}, "chains"),
        ({"burn_in": -1}, "burn_in"),
        ({"n_samples": 2**31}, "would take"),
        ({"checkpoint_every": -1}, "seconds"),
        ({"priors": {"nest": HalfT(1)}}, "keys are among"),
        ({"priors": {"id": HalfT(1)}, "fixed": {"id": 1}}, "not held"),
        ({"priors": {"id": 3}}, "must be a mixed.HalfT"),
        ({"priors": {"id": HalfT(0)}}, "above 0"),
        ({"priors": {"id": InverseWishart(0, 3)}}, "positive definite"),
        ({"priors": {"A(id)": InverseWishart(PAIR, 1)}}, "not proper"),
        ({"fixed": {"A(id)": [[1, np.nan], [np.nan, 1]]}}, "whole matrices"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(InputError, match=message):
        variety("traits")[0].gibbs(**options)
