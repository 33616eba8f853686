"""Each built-in statistic against a plain function, which also shows that both see one resample."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from gpustat import InputError, resample
from gpustat.resample import Blocks, Clusters, Parametric, Strata, bootstrap, permutation_test
from gpustat.resample._kernels.cpu import concordance as concordance_kernel
from gpustat.resample._kernels.cpu import quantiles
from gpustat.resample._statistics.base import BuiltIn
from gpustat.resample._statistics.catalogue import BY_NAME, find_statistic
from tests.oracles import statistics as plain

pytestmark = pytest.mark.filterwarnings("ignore::gpustat.DataWarning")

FEW = {"n_resamples": 11, "method": "percentile", "rng": 3}
# Rounded, so that there are ties; some are negative, which log_rank reads as censored.
X, Y, Z = np.random.default_rng(0).normal(1, 1.5, size=(3, 36)).round(1)


def data_for(name, equal=False):
    if name in plain.ONE_SAMPLE:
        return (X,)
    if name in plain.OF_ROWS:
        return X, X + Y
    samples = (X, Y, Z) if equal else (X, Y[:24], Z[:30])
    return samples[: 2 + (name in plain.SEVERAL_SAMPLES)]


def scheme_of(kind, size):
    """Clusters of 1, 2 and 3 observations, none of which spans two samples."""
    clusters = np.repeat(np.arange(size // 2), np.tile([1, 2, 3], size // 6))
    return {
        "plain": None,
        "strata": Strata(np.arange(size) % 5),
        "clusters": Clusters(-clusters, strata=clusters % 2),
        "blocks": Blocks(3.5, "stationary"),
        "model": Parametric(),
    }[kind]


def test_every_statistic_has_an_oracle():
    assert set(plain.ALL | plain.OF_MODELS) == set(BY_NAME)


@pytest.mark.parametrize("kind", ["plain", "strata", "clusters", "blocks", "model"])
@pytest.mark.parametrize("name", plain.ALL)
def test_bootstrap_replicates(device, name, kind):
    data, paired = data_for(name), name in plain.OF_ROWS
    scheme = scheme_of(kind, len(X) if paired else sum(map(len, data)))
    ours, theirs = (
        bootstrap(data, s, paired=paired, scheme=scheme, **FEW) for s in (name, plain.ALL[name])
    )
    assert_allclose(ours.estimate, theirs.estimate, 1e-11)
    assert_allclose(ours.bootstrap_distribution, theirs.bootstrap_distribution, 1e-10, 1e-12)


def permutation_types():
    for name in plain.ALL:
        if name in plain.OF_ROWS:
            yield name, "pairings"
        elif name not in plain.ONE_SAMPLE:
            yield name, "independent"
        yield name, "samples"


@pytest.mark.parametrize("kind", ["plain", "strata", "clusters"])
@pytest.mark.parametrize(("name", "permutation_type"), list(permutation_types()))
def test_permutation_replicates(device, name, permutation_type, kind):
    data = data_for(name, equal=permutation_type != "independent")
    scheme = scheme_of(kind, sum(map(len, data)) if permutation_type == "independent" else len(X))
    if (permutation_type, kind) == ("pairings", "clusters"):
        scheme = Clusters(np.arange(36) % 12)
    options = {"permutation_type": permutation_type, "scheme": scheme, "alternative": "greater"}
    ours, theirs = (
        permutation_test(data, s, n_resamples=9, rng=1, **options) for s in (name, plain.ALL[name])
    )
    assert_allclose(ours.null_distribution, theirs.null_distribution, 1e-10, 1e-12)
    assert_array_equal(ours.pvalue, theirs.pvalue)


@pytest.mark.parametrize("kind", ["plain", "strata", "clusters"])
@pytest.mark.parametrize("name", plain.ALL)
def test_jackknife_values(device, name, kind):
    data, paired = [x[:12] for x in data_for(name)], name in plain.OF_ROWS
    scheme = scheme_of(kind, 12 if paired else 12 * len(data))
    ours, theirs = (
        resample.jackknife(data, s, paired=paired, scheme=scheme) for s in (name, plain.ALL[name])
    )
    assert_allclose(ours.jackknife_distribution, theirs.jackknife_distribution, 1e-10, 1e-12)


@pytest.mark.parametrize("independent", [False, True])
@pytest.mark.parametrize("name", ["var", "median", "kendall", "least_squares", "log_rank"])
def test_batches(device, name, independent):
    data = [
        np.column_stack([np.roll(x, k * len(x) // 7) + k * x[::-1] for k in range(5)])
        for x in data_for(name)
    ]
    options = {"paired": name in plain.OF_ROWS, "independent": independent, **FEW}
    ours, theirs = (bootstrap(data, s, **options) for s in (name, plain.ALL[name]))
    assert_allclose(ours.bootstrap_distribution, theirs.bootstrap_distribution, 1e-10, 1e-12)


@pytest.mark.parametrize(
    ("name", "labels", "function"),
    [("auc", 3 + 2 * (X > 1), plain.auc_of_rows), ("chi_square", X // 2, plain.chi_square_of_rows)],
)
def test_paired_labels_and_values(device, name, labels, function):
    data, options = (
        (labels, Y.round()),
        {"permutation_type": "pairings", "n_resamples": 9, "rng": 1},
    )
    assert_allclose(
        *(bootstrap(data, s, paired=True, **FEW).bootstrap_distribution for s in (name, function))
    )
    assert_allclose(
        *(permutation_test(data, s, **options).null_distribution for s in (name, function))
    )


def test_paired_scores_are_not_taken_for_labels():
    with pytest.raises(InputError, match=r"\(labels, values\)"):
        bootstrap((X, Y), "auc", paired=True)


@pytest.mark.parametrize("size", [2, 3, 45, 46, 127, 129, 200, 1025, 2049, 4099])
def test_sizes_around_every_boundary(device, size):
    x = np.random.default_rng(size).integers(size, size=size)
    resamples = bootstrap((x,), lambda x: x, **FEW).bootstrap_distribution
    expected = {resample.quantile(p): np.quantile(resamples, p, axis=0) for p in (0, 0.5, 0.977, 1)}
    expected |= {resample.trimmed_mean(p): stats.trim_mean(resamples, p) for p in (0, 0.1, 0.49)}
    for statistic, values in (expected | {"mean": resamples.mean(axis=0)}).items():
        assert_allclose(bootstrap((x,), statistic, **FEW).bootstrap_distribution, values)


def test_a_median_beyond_the_offsets_that_a_byte_holds_is_found_by_counting(monkeypatch):
    x = np.arange(3999.0)
    options = {"n_resamples": 50_000, "method": "percentile", "rng": 1, "device": "cpu"}
    ours = bootstrap((x,), "median", **options).bootstrap_distribution
    assert np.abs(ours - np.median(x)).max() > 128
    monkeypatch.setattr(quantiles, "MEDIUM_SIZES", ())
    assert_array_equal(ours, bootstrap((x,), "median", **options).bootstrap_distribution)


@pytest.mark.parametrize("name", ["spearman", "kendall"])
def test_rank_correlations_with_a_narrow_table(name, monkeypatch):
    usual = bootstrap((X, Y), name, paired=True, **FEW).bootstrap_distribution
    monkeypatch.setitem(concordance_kernel.__globals__, "MANY_LEVELS", 3)
    assert_array_equal(bootstrap((X, Y), name, paired=True, **FEW).bootstrap_distribution, usual)


@pytest.mark.parametrize("function", [np.mean, np.median, np.var, np.std, np.nanmean])
def test_numpys_functions_run_as_built_in_ones(function):
    ours, theirs = (bootstrap((X,), f, **FEW) for f in (function, lambda x: function(x)))
    assert isinstance(find_statistic(function, None, None), BuiltIn)
    assert_allclose(ours.bootstrap_distribution, theirs.bootstrap_distribution)


def test_least_squares_takes_a_matrix_or_a_frame():
    import pandas as pd

    frame = pd.DataFrame({"dose": Y, "age": Z})
    result = bootstrap((X, frame), "least_squares", paired=True, **FEW)
    assert result.to_frame().index.tolist() == ["Intercept", "dose", "age"]
    assert_allclose(result.estimate, plain.least_squares(X, Y, Z))
    origin = bootstrap(
        (X, frame.to_numpy()), resample.least_squares(intercept=False), paired=True, **FEW
    )
    assert_allclose(origin.estimate, np.linalg.lstsq(frame, X)[0])
    with pytest.raises(InputError, match="response first"):
        bootstrap((frame, X), "least_squares", paired=True)
    assert set(bootstrap((X, Y, 2 * Y), "least_squares", paired=True, **FEW).status) == {
        "undefined"
    }


def test_survival_marks_censored_times_even_at_zero():
    times, events = np.array([0, 0, 2, 3, 5, 5, 7, 9.0]), np.array([0, 1, 1, 0, 1, 1, 0, 1])
    samples = [resample.survival(times[k::2], events[k::2]) for k in (0, 1)]
    peers = [stats.CensoredData.right_censored(times[k::2], events[k::2] == 0) for k in (0, 1)]
    assert_allclose(
        permutation_test(samples, "log_rank").statistic, stats.logrank(*peers).statistic
    )
    with pytest.raises(InputError, match="events"):
        resample.survival(times, events + 1)


@pytest.mark.parametrize("kind", ["plain", "clusters", "blocks"])
@pytest.mark.parametrize("name", ["var", "pearson", "welch_t", "f_oneway", "least_squares"])
def test_nothing_cancels_beside_a_large_mean(device, name, kind):
    data, paired = [np.round(64 * x) / 64 for x in data_for(name)], name in plain.OF_ROWS
    options = {"paired": paired, "scheme": scheme_of(kind, 36 if paired else sum(map(len, data)))}
    near, far = (bootstrap([x + c for x in data], name, **options, **FEW) for c in (0, 1e9))
    slopes = np.s_[1:] if name == "least_squares" else ...
    assert_allclose(far.bootstrap_distribution[slopes], near.bootstrap_distribution[slopes], 1e-10)


def test_nothing_cancels_beside_an_outlier(device):
    spiked = np.append(X, 1e12)
    ours, theirs = (bootstrap((spiked,), s, **FEW) for s in (np.var, lambda x: x.var()))
    assert_allclose(ours.bootstrap_distribution, theirs.bootstrap_distribution, 1e-10)
    ours, theirs = (resample.jackknife((spiked,), s) for s in (np.var, lambda x: x.var()))
    assert_allclose(ours.jackknife_distribution, theirs.jackknife_distribution, 1e-10)


@numba.njit
def compiled_pair(x, labels):
    return np.array([x.sum() / len(x), labels.sum() / len(labels)])


@pytest.mark.parametrize("kind", ["plain", "clusters"])
def test_a_compiled_function_sees_the_same_resamples(device, kind):
    data, options = (X, (Y > 1).astype(np.int64)), {"scheme": scheme_of(kind, 36), **FEW}
    ours = bootstrap(data, compiled_pair, paired=True, **options).bootstrap_distribution
    assert_allclose(
        ours, bootstrap((np.column_stack(data),), "mean", **options).bootstrap_distribution
    )


def test_a_compiled_function_is_not_called_from_python_for_each_resample(monkeypatch):
    from gpustat.resample._statistics.function import Function

    calls, call = [], Function._call
    monkeypatch.setattr(Function, "_call", lambda *args: calls.append(1) or call(*args))
    bootstrap((X, (Y > 1).astype(np.int64)), compiled_pair, paired=True, rng=1)
    assert len(calls) < 20


@pytest.mark.parametrize("scheme", [None, Strata(np.arange(36) % 5)])
@pytest.mark.parametrize(
    ("name", "count"), [("auc", 2), ("average_precision", 2), ("chi_square", 4)]
)
def test_pairings_of_labels_and_values(device, name, count, scheme):
    def by_label(labels, values):
        return plain.ALL[name](*(values[labels == label] for label in range(count)[::-1]))

    data = np.arange(36) ** 2 // 3 % count, X.round()
    options = {"permutation_type": "pairings", "n_resamples": 19, "scheme": scheme, "rng": 1}
    ours, theirs = (permutation_test(data, s, **options) for s in (name, by_label))
    assert_allclose(ours.null_distribution, theirs.null_distribution)


@pytest.mark.parametrize("scheme", [None, Strata(np.arange(72) % 5)])
def test_f_of_many_samples(device, scheme):
    values = np.column_stack([np.r_[X, Y], np.r_[Z, X] + 1e6])
    data = np.split(values, np.cumsum([2, 3, 6] * 6))
    ours, theirs = (
        permutation_test(data, statistic, n_resamples=11, scheme=scheme, rng=1)
        for statistic in ("f_oneway", lambda *x: stats.f_oneway(*x).statistic)
    )
    assert_allclose(ours.null_distribution, theirs.null_distribution, 1e-7)
