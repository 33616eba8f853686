"""The scans of many responses of one model."""

import numpy as np
import pandas as pd
import pytest

from gpustat import DataWarning, InputError
from gpustat.mixed import Model
from gpustat.mixed._inference.association import spectral
from tests.mixed.cases import assert_close
from tests.mixed.test_scan import VARIANCES, families

pytestmark = pytest.mark.usefixtures("one_thread")


def trial(formula, relation="G", count=3):
    """Sixty sibs, some with two records. The covariate x is the fifth marker."""
    pedigree, genotypes = families(6, 10, 200)
    rng, animals = np.random.default_rng(1), np.arange(80) % 60
    x = genotypes.to_frame().to_numpy()[animals, 4]
    data = pd.DataFrame({"id": genotypes.ids[animals], "x": x, "y": rng.normal(size=80)})
    data["w"], relations = rng.uniform(1, 3, 80), {"K": genotypes if relation == "G" else pedigree}
    truth = Model("y ~ (1 | K(id))", data, relations=relations)
    y = truth.simulate(VARIANCES, count=count, rng=2) * 10.0 ** np.arange(count)[:, None] + 50
    responses = pd.DataFrame(y.T).add_prefix("trait ")
    return (
        lambda rows=data: Model(formula, rows, relations=relations, weights="w"),
        data,
        responses,
        genotypes,
    )


def assert_same(scans, name, scan):
    assert (scans[name].statistic.isna() == scan.statistic.isna()).all()
    for column in ("effect", "se"):
        assert_close(scans[name].markers[column].dropna(), scan.markers[column].dropna(), 1e-3)


@pytest.mark.parametrize(("relation", "loco"), [("G", False), ("G", True), ("A", False)])
def test_each_response_gets_the_scan_of_its_own_fit(device, relation, loco):
    model, _, responses, genotypes = trial("y ~ x + (1 | K(id))", relation)
    model = model()
    assert spectral.serves(model._equations)
    scans = model.scan_many(responses, genotypes, loco=loco)
    assert scans.loco == loco
    assert scans.se.iloc[4].isna().all()
    for name in responses:
        fit = model.with_response(responses[name].to_numpy()).reml(device="cpu")
        assert_same(scans, name, fit.scan(genotypes, loco=loco, n_resamples=0, device="cpu"))


@pytest.mark.parametrize("more", ["", "+ (1 | id)"])
def test_gaps_and_further_terms_are_scanned_one_at_a_time(more):
    model, data, responses, _ = trial(f"y ~ (1 | K(id)) {more}")
    responses.iloc[10:30, 1], responses["trait 2"] = np.nan, 7.0
    with pytest.warns(DataWarning, match="such as 'trait 2', are constant"):
        scans = model().scan_many(responses)
    for name in ("trait 0", "trait 1"):
        assert_same(scans, name, model(data.assign(y=responses[name])).reml().scan(n_resamples=0))
    assert scans.pvalue["trait 2"].isna().all()
    assert scans.pvalue["trait 0"].idxmin() in repr(scans)
    pytest.importorskip("matplotlib.pyplot").close(scans.plot().figure)


def test_there_is_no_inflation_under_the_null():
    _, genotypes = families(20, 15, 1200)
    data = {"id": genotypes.ids, "y": np.arange(300.0)}
    model = Model("y ~ (1 | K(id))", data, relations={"K": genotypes})
    scans = model.scan_many(model.simulate(VARIANCES, count=200, rng=1))
    assert scans.inflation.mean() == pytest.approx(1, abs=0.05)
    assert (scans.pvalue.dropna() < 0.01).mean(axis=None) == pytest.approx(0.01, abs=0.002)


def test_responses_that_cannot_be_scanned_are_named():
    model, _, responses, _ = trial("y ~ (1 | K(id))")
    with pytest.raises(InputError, match="'trait 1' has an infinite value"):
        model().scan_many(responses.assign(**{"trait 1": np.inf}))
    with pytest.raises(InputError, match="share a name"):
        model().scan_many(responses.set_axis(list("aab"), axis=1))


def test_an_offset_is_taken_from_each_response_once():
    model, data, responses, _ = trial("y ~ offset(3 * w) + (1 | K(id))", count=2)
    responses.iloc[10:30, 1] = np.nan
    scans = model().scan_many(responses)
    expected = trial("y ~ (1 | K(id))")[0]().scan_many(responses.sub(3 * data["w"], axis=0))
    for name in responses:
        assert_same(scans, name, expected[name])
