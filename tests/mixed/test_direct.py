"""The prepared factorisations against dense algebra, also with weights that replace the model's."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gpustat._backend.device import CPU
from gpustat.mixed import Covariance, Model, Pedigree
from gpustat.mixed._equations.variances import complete_variances
from gpustat.mixed._solvers import direct, layout
from gpustat.mixed._solvers.by_effects import ByEffects
from gpustat.mixed._solvers.by_records import ByRecords
from tests.mixed.cases import flock


def definite(rng, k):
    root = rng.normal(size=(k, k + 2))
    return root @ root.T / k


@pytest.mark.parametrize("restricted", [True, False])
@pytest.mark.parametrize("route", ["effects", "long rows", "records"])
@pytest.mark.parametrize(
    "formula",
    ["y ~ x + (x | K(id)) + (1 | pen)", "y + z ~ x + C(sex) + (1 | A(id)) + (1 | K(id))"],
)
def test_other_weights_give_what_dense_algebra_does(formula, route, restricted, monkeypatch):
    if route == "long rows":
        monkeypatch.setattr(layout, "MAX_SPARSE_ROW", 8)
    (data, parents), rng = flock(), np.random.default_rng(1)
    markers = rng.normal(size=(40, 15))
    kinship = pd.DataFrame(markers @ markers.T / 15, parents[0], parents[0])
    relations = {"A": Pedigree(*parents), "K": Covariance(kinship)}
    equations, weighted = (
        Model(formula, data, relations=relations, weights=w, residual_by="sex")._equations
        for w in (data["w"] ** -2, "w")
    )
    given = {c.name: definite(rng, c.k) for c in equations.components}
    variances, _ = complete_variances(equations, given)
    kind = ByRecords if route == "records" else ByEffects
    factored = kind(equations, variances, restricted, CPU, data["w"].to_numpy())
    assert (route == "long rows") == (kind is ByEffects and bool(direct.layout_of(equations).long))

    observed = equations.records.observed.ravel()

    def covariance(component, matrix):
        design = component.design[observed].toarray()
        related = np.linalg.inv(component.relation.precision.toarray())
        return design @ np.kron(related, matrix) @ design.T

    total = sum(covariance(c, variances.matrices[c.name]) for c in weighted.components)
    inverse, fixed = np.linalg.inv(total), equations.design[observed][:, equations.is_fixed]
    fixed_covariance = np.linalg.inv(fixed.T @ inverse @ fixed)
    projector = inverse - inverse @ fixed @ fixed_covariance @ fixed.T @ inverse
    y = rng.normal(size=(len(observed), 3)) * observed[:, None]
    assert_allclose(factored.projected(y)[observed], projector @ y[observed], atol=1e-8)
    logs = [np.linalg.slogdet(matrix)[1] for matrix in (total, fixed_covariance)]
    assert_allclose(factored.log_determinant(), logs[0] - restricted * logs[1])
    x, estimators = factored.estimators(np.eye(equations.size, equations.fixed_size))
    assert_allclose(x[equations.is_fixed], fixed_covariance, atol=1e-9)
    assert_allclose(estimators[observed], inverse @ fixed @ fixed_covariance, atol=1e-9)
    for ours, theirs in zip(equations.components, weighted.components, strict=True):
        change = definite(rng, ours.k)
        trace = ((projector if restricted else inverse) * covariance(theirs, change)).sum()
        assert_allclose((factored.traces(ours) * change).sum(), trace, rtol=1e-6)
