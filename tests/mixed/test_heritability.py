"""Heritability where a term's variance is not the genetic variance of the records."""

import numpy as np
import pandas as pd
import pytest

from gpustat import InputError
from gpustat.mixed import Covariance, Genotypes, Model, Pedigree, SingleStep

CALLS = 2 * np.random.default_rng(0).binomial(1, 0.4, (30, 40))
LINES = np.arange(1, 31)
FOUNDERS = Pedigree(LINES, 0 * LINES, 0 * LINES)


def blup(terms, relation, variances, **columns):
    data = pd.DataFrame(columns).assign(y=lambda frame: np.sin(np.arange(len(frame))))
    model = Model(f"y ~ {terms}", data, relations={"K": relation})
    return model.blup(dict(zip(model.components, variances, strict=True)))


@pytest.mark.parametrize("kind", ["genotypes", "matrix", "single-step"])
def test_inbred_lines_have_twice_the_terms_variance(kind):
    genotypes = Genotypes(CALLS, LINES)
    relation = {
        "genotypes": genotypes,
        "matrix": Covariance(genotypes.relationships()),
        "single-step": SingleStep(FOUNDERS, genotypes, blend=0, tune=False),
    }[kind]
    fit = blup("(1 | K(id)) + (1 | block)", relation, [1, 1, 1], id=LINES, block=LINES % 2)
    assert fit.heritability("K(id)") == pytest.approx(2 / 4)
    assert fit.heritability("block") == pytest.approx(1 / 4)


def test_a_pedigree_keeps_its_base_population_unless_it_is_of_lines():
    selfed = Pedigree([1, 2, 3], [0, 1, 2], [0, 1, 2])
    assert blup("(1 | K(id))", selfed, [1, 1], id=[1, 1, 2]).heritability("K(id)") == 0.5
    lines = blup("(1 | K(id))", selfed, [1, 1], id=[3, 3, 3])
    assert lines.heritability("K(id)") == pytest.approx(1.75 / 2.75)


@pytest.mark.parametrize(
    ("terms", "variances", "term", "expected"),
    [
        ("(1 | K(sire))", [1, 9], "K(sire)", 0.4),
        ("(1 | K(Father_ID))", [1, 9], "K(Father_ID)", 0.4),
        ("(1 | sire) + (1 | dam)", [1, 2, 7], "sire", 0.4),
        ("(1 | sire) + (1 | dam)", [1, 2, 7], "dam", 0.2),
        ("(1 | K(sire, dam))", [[[1, 0.5], [0.5, 2]], 7], "K(sire, dam)", 0.4),
        ("(1 | K(id)) + (1 | K(sire))", [2, 1, 7], "K(sire)", 0.1),
        ("(1 | K(id)) + (1 | K(dam))", [2, 1, 7], "K(dam)", 0.1),
        ("(1 | K(sire1))", [1, 9], "K(sire1)", 0.4),
        ("(1 | herd/sire)", [1, 1, 8], "herd:sire", 0.4),
        ("(1 | sire/dam)", [1, 1, 8], "sire:dam", 0.1),
        ("(1 | K(bull))", [1, 9], "K(bull)", 0.1),
    ],
)
def test_a_sire_passes_on_a_quarter(terms, variances, term, expected):
    sires = LINES % 3 + 1
    columns = {"id": LINES, "bull": LINES, "sire": sires, "Father_ID": sires, "dam": LINES % 5 + 4}
    columns |= {"sire1": sires, "herd": sires % 2}
    assert blup(terms, FOUNDERS, variances, **columns).heritability(term) == pytest.approx(expected)


@pytest.mark.parametrize("column", ["bull", "dam", "PAT", "ServiceSire", "sire_of_cow"])
def test_a_column_that_may_hold_parents_must_be_explained(column):
    fit = blup(f"(1 | K({column}))", FOUNDERS, [1, 9], **{column: LINES % 3 + 1})
    with pytest.raises(InputError, match="parent=True"):
        fit.heritability(f"K({column})")
    values = [fit.heritability(f"K({column})", parent=parent) for parent in (True, False)]
    assert values == pytest.approx([0.4, 0.1])


@pytest.mark.filterwarnings("ignore::gpustat.ConvergenceWarning")
def test_errors_and_draws_are_on_the_same_scale():
    rng, sires = np.random.default_rng(1), np.repeat(LINES, 6)
    data = {"sire": sires, "y": rng.normal(rng.normal(size=31)[sires], 2)}
    model = Model("y ~ (1 | K(sire))", data, relations={"K": Genotypes(CALLS, LINES)})
    fit, posterior = model.reml(), model.gibbs(n_samples=20, burn_in=5, chains=2, rng=1)
    share_se = fit.heritability_se("K(sire)", parent=False)
    assert fit.heritability_se("K(sire)") == pytest.approx(4 * share_se)
    between, within = 2 * posterior.samples["K(sire)"], posterior.samples["residual"]
    draws = (4 * between / (between + within)).to_numpy()
    assert posterior.samples["heritability K(sire)"].to_numpy() == pytest.approx(draws)
    assert posterior.heritability_se("K(sire)") == pytest.approx(draws.std(ddof=1))
