"""Gibbs sampling."""

import warnings
from functools import partial

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import cg

import gpustat
from benchmarks import equations
from benchmarks.conftest import CORES, seconds
from benchmarks.single_site import SingleSite
from gpustat import ConvergenceWarning, datasets, mixed
from gpustat._core.diagnostics import bulk_ess

DF, HERITABILITY = 4, "heritability A(id)"
LAG = 20


def sampler(herd):
    """With the peer's priors and start."""
    model = mixed.Model(herd.formula, herd.data, relations={"A": herd.pedigree})
    priors = {name: mixed.InverseWishart(value, DF) for name, value in herd.variances.items()}

    def sample(*args):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return model.gibbs(*args, priors, start=herd.variances, rng=1)

    return sample


def peer_draws(peer, count, burn_in):
    for sweep in range(burn_in):
        peer.sweep(with_variances=sweep > burn_in // 2)
    return np.array([[peer.sweep() for _ in range(count)]])


def our_draws(sample, count, burn_in):
    return sample(count, burn_in, 4).samples[HERITABILITY].unstack().to_numpy()


def timed(job):
    results = []
    return seconds(lambda: results.append(job())), results[0]


@pytest.fixture(scope="module")
def dairy():
    return datasets.dairy()


@pytest.fixture(scope="module")
def sample(dairy):
    """Compiled, and laid out."""
    sample = sampler(dairy)
    sample(4, 0, 1), sample(4, 0, 4)
    return sample


@pytest.mark.parametrize(("chains", "target"), [(1, 1 / 2), (4, None)])
def test_a_sweep(race, dairy, sample, chains, target):
    """Every sweep is kept and summarised, and the call's own overhead counts."""
    matrix, rhs = equations.single_trait(dairy)
    matrix = matrix.tocsr()
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    iterate = partial(
        cg, matrix, rhs, rtol=0, maxiter=40, M=sparse.diags_array(1 / matrix.diagonal())
    )
    name = f"Gibbs, 40 sweeps of {chains} chain(s), 1.4 million"
    ours = partial(sample, 40, 0, chains)
    race(name, ours, "40 of SciPy's CG", iterate, target, simd_bound=False, peer_runs=1)


def test_two_threads(record, request, sample):
    if request.config.stash[CORES] < 2:
        pytest.skip("there is only one core")
    times = {1: [], 2: []}
    for threads in (1, 2) * 3:
        with gpustat.config(threads=threads):
            times[threads].append(seconds(partial(sample, 20, 20, 4)))
    gain = np.median(times[1]) / np.median(times[2])
    record("Gibbs, 4 chains, 1.4 million: two threads", f"{gain:.2f}x one", "1.5x", gain >= 1.5)


def test_effective_samples_of_a_small_herd(record):
    """Here the runs are long enough to measure autocorrelation times directly."""
    herd = datasets.dairy(10_000)
    sample, peer = sampler(herd), SingleSite(herd, DF, 1)
    sample(4, 0, 4), peer.sweep(with_variances=False)
    our_time, our_samples = timed(partial(our_draws, sample, 6000, 300))
    peer_time, theirs = timed(partial(peer_draws, peer, 40_000, 300))
    assert (
        abs(our_samples.mean() - theirs.mean()) < 4 * our_samples.std() * bulk_ess(theirs) ** -0.5
    )
    rates = bulk_ess(our_samples) / our_time, bulk_ess(theirs) / peer_time
    figure = f"{rates[0]:.3g}, single-site {rates[1]:.3g}: {rates[0] / rates[1]:.3g}x"
    record("Effective heritabilities a second, 10,000 animals", figure, "1x", rates[0] >= rates[1])
    times = our_samples.size / bulk_ess(our_samples), theirs.size / bulk_ess(theirs)
    record("  sweeps for each", "{:.0f}, single-site {:.0f}".format(*times), "none", True)


def test_effective_samples_at_full_size(record, dairy, sample):
    """Minutes give the peer a few effective samples, too few to count them.

    But for a slow chain they are proportional to how fast it wanders: its mean squared change over
    a short lag, less that over two sweeps, which holds the fast part.
    """
    peer = SingleSite(dairy, DF, 1)
    peer.sweep(with_variances=False)
    rates = []
    for draw in (partial(our_draws, sample, 200, 100), partial(peer_draws, peer, 600, 100)):
        taken, draws = timed(draw)
        assert abs(draws.mean() - 0.3) < 0.02
        short, long = (np.mean((draws[:, lag:] - draws[:, :-lag]) ** 2) for lag in (2, LAG))
        sweeps = len(draws) * (draws.shape[1] + 100)
        rates.append((long - short) * sweeps / taken)
    ratio = rates[0] / rates[1]
    record(
        "Effective heritabilities a second, 1.4 million",
        f"{ratio:.2g}x single-site",
        "1x",
        ratio >= 1,
    )
