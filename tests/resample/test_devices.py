"""Which device a call takes, and which arrays a user's function gets there."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gpustat
from gpustat import resample
from gpustat._backend import device as device_module
from gpustat._backend.arrays import to_host

pytestmark = pytest.mark.filterwarnings("ignore::gpustat.DataWarning")

X, Y = np.random.default_rng(1).gamma(2, size=(2, 12))
LONG = np.random.default_rng(2).normal(size=(1000, 200))
FEW = {"n_resamples": 40, "rng": 1}


@numba.njit
def compiled_sum(x, axis):
    return x.sum(axis=x.ndim - 1)


def shifts_then_converts(x, axis):
    x += 1
    return np.asarray(x).mean(axis)


def converts_only_resamples(x, axis):
    return (np.asarray(x) if x.ndim > 1 else x).mean(axis)


@pytest.mark.parametrize("where", ["host", "gpu"])
@pytest.mark.parametrize(
    "function",
    [
        stats.skew,
        lambda x, axis: stats.trim_mean(x, 0.1, axis=axis),
        lambda x, axis: np.percentile(x, [25, 75], axis=axis),
        lambda x, axis: (x * np.arange(x.shape[-1])).sum(axis),
        lambda x: stats.trim_mean(x, 0.1),
        compiled_sum,
        shifts_then_converts,
        converts_only_resamples,
    ],
)
def test_a_numpy_function_gives_the_cpus_answer(cuda, function, where):
    x = cuda.asarray(X) if where == "gpu" else X
    ours = resample.bootstrap((x,), function, **FEW)
    expected = resample.bootstrap((X,), function, device="cpu", **FEW)
    assert ours.device == "cuda:0"
    assert isinstance(ours.bootstrap_distribution, type(x))
    assert_allclose(to_host(ours.bootstrap_distribution), expected.bootstrap_distribution)
    assert_allclose(to_host(ours.confidence_interval.low), expected.confidence_interval.low)


@pytest.mark.parametrize(
    "job",
    [
        lambda x, y: (
            resample.permutation_test(
                (x, y), lambda x, y, axis: stats.ttest_ind(x, y, axis=axis).statistic, **FEW
            ).pvalue
        ),
        lambda x, y: resample.jackknife((x,), stats.sem).standard_error,
        lambda x, y: (
            resample.bootstrap(
                (x,), np.mean, method="studentized", standard_error=stats.sem, **FEW
            ).confidence_interval.low
        ),
        lambda x, y: (
            resample.optimism(
                (x, y), stats.linregress, lambda line, x, y: np.std(y - line.slope * x), **FEW
            ).corrected
        ),
        lambda x, y: (
            resample.bootstrap(
                (x, np.tile(["a", "b"], 6)), lambda x, g: x[g == "a"].sum(), paired=True, **FEW
            ).bias
        ),
    ],
    ids=["permutation", "jackknife", "standard_error", "optimism", "text"],
)
def test_every_procedure_takes_numpy_functions_of_gpu_data(cuda, job):
    with gpustat.config(device="cpu"):
        expected = job(X, Y)
    assert_allclose(to_host(job(cuda.asarray(X), cuda.asarray(Y))), expected)
    assert_allclose(job(X, Y), expected)


def test_a_cupy_function_keeps_its_arrays_and_its_errors(cuda):
    def mean(x, axis):
        assert isinstance(x, cuda.ndarray)
        return cuda.mean(x, axis=axis)

    def fails_on_resamples(x, axis):
        return mean(x, axis) * (1 / (x.ndim == 1))

    assert_allclose(resample.bootstrap((X,), mean, **FEW).estimate, X.mean())
    with pytest.raises(ZeroDivisionError):
        resample.bootstrap((X,), fails_on_resamples, **FEW)


def test_a_numpy_function_raises_what_it_would_on_the_cpu(cuda):
    with pytest.raises(ValueError, match="Proportion too big"):
        resample.bootstrap((X,), lambda x, axis: stats.trim_mean(x, 0.9, axis=axis))


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (lambda: resample.bootstrap((X,), "mean"), "cpu"),
        (lambda: resample.bootstrap((LONG[:, 0],), "mean", n_resamples=10**6), "auto"),
        (lambda: resample.bootstrap((LONG,), "median"), "auto"),
        (lambda: resample.bootstrap((LONG[:99, 0],), "median", method="double"), "auto"),
        (lambda: resample.bootstrap((LONG,), stats.skew), "cpu"),
        (lambda: resample.jackknife((LONG,), "mean"), "cpu"),
        (lambda: resample.permutation_test((X[:5], Y[:5]), "ks", n_resamples=np.inf), "cpu"),
        (lambda: resample.permutation_test(LONG.T[:2], "ks", n_resamples=10**6), "auto"),
        (lambda: resample.wild_test((X, Y), 1), "cpu"),
        (lambda: resample.max_t(LONG[:20, :10]), "cpu"),
        (lambda: resample.max_t(LONG, n_resamples=10**5), "auto"),
    ],
)
def test_auto_looks_for_a_gpu_only_for_a_large_job(monkeypatch, job, expected):
    def stop(name, _):
        raise LookupError(name)

    monkeypatch.setattr(device_module, "_choose", stop)
    with gpustat.config(device="auto", threads=16), pytest.raises(LookupError, match=expected):
        job()
