"""Paired differences between two models, against plain functions, enumeration and theory."""

import itertools

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from gpustat import InputError, resample
from gpustat._cli import engine
from tests.oracles.statistics import OF_MODELS, average_precision

pytestmark = pytest.mark.filterwarnings("ignore::gpustat.DataWarning")

RANKINGS = "auc_difference", "average_precision_difference"
FEW = {"n_resamples": 199, "rng": 1}


def cases(name, size=40, seed=1):
    """Rounded, so that scores tie within and between the models."""
    labels, noise = np.arange(size) % 3 == 0, np.random.default_rng(seed).normal(size=(2, size))
    scores = (labels + noise * [[0.7], [1.2]]).round(1)
    return labels, *(scores if name in RANKINGS else scores > 0.5)


@pytest.mark.parametrize("kind", ["plain", "strata", "clusters"])
@pytest.mark.parametrize("name", OF_MODELS)
def test_bca_equals_that_of_a_plain_function(device, name, kind):
    data = cases(name)
    schemes = {
        "strata": resample.Strata(data[0]),
        "clusters": resample.Clusters(np.arange(40) // 3),
    }
    options = {"scheme": schemes.get(kind), **FEW}
    ours = resample.bootstrap(data, name, **options)
    theirs = resample.bootstrap(data, OF_MODELS[name], paired=True, device="cpu", **options)
    assert_allclose(ours.estimate, theirs.estimate)
    assert_allclose(ours.bootstrap_distribution, theirs.bootstrap_distribution, atol=1e-14)
    assert_allclose(ours.confidence_interval, theirs.confidence_interval, atol=1e-12)


@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize("name", RANKINGS)
def test_a_test_enumerates_the_swaps_of_ranks(device, name, rows):
    labels, *scores = cases(name, 7 * rows)
    ranks, clusters = stats.rankdata(scores, axis=1), np.arange(7 * rows) % 7
    null = np.array(
        [
            OF_MODELS[name](labels, *np.where(np.take(swaps, clusters), ranks[::-1], ranks))
            for swaps in itertools.product([False, True], repeat=7)
        ]
    )
    scheme = resample.Clusters(clusters) if rows > 1 else None
    data = labels, special.expit(scores[0]), 100 * scores[1]  # The scales must not matter.
    ours = resample.permutation_test(data, name, alternative="greater", scheme=scheme)
    assert ours.exact
    assert_allclose(np.sort(ours.null_distribution), np.sort(null), atol=1e-14)
    assert ours.pvalue == np.mean(null >= null[0] - 1e-12)


def test_the_test_of_accuracy_is_mcnemars(device):
    labels, first, second = cases("accuracy_difference", 14)
    wins, losses = (
        ((a == labels) & (b != labels)).sum() for a, b in ((first, second), (second, first))
    )
    ours = resample.permutation_test(
        (labels, first, second), "accuracy_difference", n_resamples=np.inf
    )
    assert wins != losses
    assert_allclose(ours.pvalue, stats.binomtest(wins, wins + losses).pvalue)


def test_the_standard_error_of_an_auc_difference_is_delongs():
    labels, *scores = cases("auc_difference", 600)
    first, second = (np.sign(np.subtract.outer(x[labels], x[~labels])) / 2 for x in scores)
    variance = sum((first - second).mean(axis).var(ddof=1) / n for axis, n in ((0, 400), (1, 200)))
    ours = resample.bootstrap((labels, *scores), "auc_difference", rng=1)
    assert_allclose(ours.standard_error, variance**0.5, 0.03)


def test_average_precision_of_scikit_learns_example():
    data = np.array([0, 0, 1, 1]), np.array([0.1, 0.4, 0.35, 0.8])
    assert_allclose(average_precision(data[1][2:], data[1][:2]), 5 / 6)
    assert_allclose(resample.jackknife(data, "average_precision", paired=True).estimate, 5 / 6)


def test_accuracy_takes_text_and_probabilities_and_omits_missing_rows():
    labels, *scores = cases("auc_difference")
    classes = labels, *(x > 0.5 for x in scores)
    expected = resample.bootstrap([x[1:] for x in classes], "accuracy_difference", **FEW)
    text = [pd.Series(np.where(x, "cat", "dog")) for x in classes]
    probabilities = [labels, *special.expit(np.subtract(scores, 0.5))]
    text[2][0], probabilities[1][0] = None, np.nan
    text[1] = text[1][::-1]  # It is matched by its index.
    for data in text, probabilities:
        ours = resample.bootstrap(data, "accuracy_difference", nan_policy="omit", **FEW)
        assert_array_equal(ours.bootstrap_distribution, expected.bootstrap_distribution)


@pytest.mark.parametrize("name", OF_MODELS)
def test_a_batch_of_comparisons(name):
    columns = [cases(name, seed=seed) for seed in range(5)]
    data = np.stack(columns, axis=-1)
    together = resample.permutation_test(data, name, **FEW).pvalue
    assert_array_equal(
        together, [resample.permutation_test(x, name, **FEW).pvalue for x in columns]
    )


def test_what_is_not_labels_and_two_models_is_refused():
    labels, first, second = cases("auc_difference")
    for data, name, message in [
        ((first, second, labels), "auc_difference", "two labels"),
        ((0 * labels, first, second), "average_precision_difference", "two labels"),
        ((first, second), "auc_difference", "labels, first model"),
        ((labels, first, second), "accuracy_difference", "predicted labels"),
    ]:
        with pytest.raises(InputError, match=message):
            resample.bootstrap(data, name)
    with pytest.raises(InputError, match="swaps the two models"):
        resample.permutation_test((labels, first, second), RANKINGS[0], permutation_type="pairings")


@pytest.mark.parametrize("command", ["bootstrap", "permute"])
@pytest.mark.parametrize("name", OF_MODELS)
def test_the_commands_take_labels_as_text(tmp_path, command, name):
    data = cases(name)
    columns = [np.where(x, "ill", "well") if x.dtype == bool else x for x in data]
    path, out = tmp_path / "models.csv", tmp_path / "out.csv"
    pd.DataFrame(dict(zip(("truth", "new", "old"), columns, strict=True))).to_csv(path, index=False)
    options = f"truth new old --statistic {name} --first ill --resamples 199 --seed 1".split()
    run = CliRunner().invoke(engine, [command, str(path), *options, "--out", str(out)])
    assert run.exit_code == 0, run.output
    procedure = resample.bootstrap if command == "bootstrap" else resample.permutation_test
    expected = procedure(data, name, **FEW).to_frame().select_dtypes("number")
    assert_allclose(pd.read_csv(out)[expected.columns], expected)
