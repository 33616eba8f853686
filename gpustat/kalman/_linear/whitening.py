"""Makes correlated observation errors independent, so that they need not be carried as states.

With H = L L', the observations inverse(L) y have errors of variance 1, and give the same states. A
missing value could be anything, so its column of inverse(L) is projected out of that step.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Floats, to_host
from gpustat._backend.blas import blas_threads
from gpustat.kalman._kernels.projection import project_out
from gpustat.kalman._linear.plan import FilterPlan
from gpustat.kalman._models.matrices import during, of_series
from gpustat.kalman._models.model import Source

MIN_ERRORS = 8  # Fewer cost less as states.
MAX_BYTES = 2**27  # Of the new observations and designs. A larger batch fills the lanes anyway.
_MAX_INFLATION = 1e6  # Of an error's variance over its variance given the others.
_ROUNDING = 1e-13  # Of a design's column. A smaller entry would seem to tell of a diffuse state.


def whitened(plan: FilterPlan) -> tuple[FilterPlan, Floats | float]:
    """A plan for the same states, and what to add to its log-likelihoods.

    It is the same plan on a GPU, which would wait for the host, and unless H is one regular matrix.
    """
    structure, count, steps = plan.structure, plan.count, plan.steps
    states, observed = structure.reported, structure.observed
    if structure.states < states + MIN_ERRORS or plan.device.is_gpu or plan.state:
        return plan, 0.0
    size = count * (8 * steps * observed + plan.source.series_bytes)
    limit = min(MAX_BYTES, plan.device.budget() / 8)
    if structure.stored != np.float64 or not 0 < size <= limit:
        return plan, 0.0
    matrices, y = during(plan.source.matrices(slice(count)), slice(steps)), to_host(plan.y)
    missing = np.isnan(y)
    is_empty = missing.all(axis=2)
    gaps = missing & ~is_empty[..., None]
    designs = count * steps if gaps.any() else matrices.design.size // (observed * states)
    with blas_threads(), np.errstate(all="ignore"):
        inverse = _inverse_root(matrices.obs_cov)
        if inverse is None or 8 * designs * observed * states > limit:
            return plan, 0.0
        design = inverse @ matrices.design
        y = np.where(missing, 0, y - matrices.obs_intercept[:, :, 0]) @ inverse.T
    if not np.isfinite(y).all():
        return plan, 0.0
    logliks = ~is_empty.ravel() * np.log(inverse.diagonal()).sum()
    rounding = _ROUNDING * np.abs(design).max(axis=2, keepdims=True)
    if gaps.any():
        vectors, directions = np.empty((count, steps, states + 1, observed)), inverse.T.copy()
        vectors[:, :, :-1], vectors[:, :, -1] = design.mT, y
        batch.run(
            lambda _, *arrays: project_out(directions, *arrays),
            count * steps,
            plan.device,
            cost=2.0 * observed * (states + gaps.sum(axis=2).ravel()) ** 2,
            label=None,
            inputs=[np.ascontiguousarray(gaps).reshape(-1, observed)],
            outputs=[vectors.reshape(-1, states + 1, observed), logliks],
        )
        design, y = vectors[:, :, :-1].mT, vectors[:, :, -1]
    y[is_empty] = np.nan
    matrices = matrices._replace(
        design=np.where(np.abs(design) < rounding, 0, design),
        obs_cov=np.eye(observed)[None, None],
        obs_intercept=np.zeros((1, 1, 1, observed)),
    )
    structure = structure._replace(
        states=states,
        diffuse=structure.diffuse[:states],
        transition=" ".join(row[:states] for row in structure.transition.split()[:states]),
        design="?" * states,
        varies=structure.varies or design.shape[1] > 1,
        successors=structure.successors[:states],
    ).for_batch(count, steps)
    source = Source(
        structure, partial(of_series, matrices), matrices.series_bytes, plan.source.names
    )
    return replace(plan, source=source, y=y), logliks.reshape(count, steps).sum(axis=1)


def _inverse_root(obs_cov: Floats) -> Floats | None:
    """The inverse of the Cholesky factor, unless the matrices are several or nearly singular."""
    if obs_cov.shape[:2] != (1, 1):
        return None
    deviations = np.sqrt(obs_cov[0, 0].diagonal())
    try:
        inverse = np.linalg.inv(
            np.linalg.cholesky(obs_cov[0, 0] / np.outer(deviations, deviations))
        )
    except np.linalg.LinAlgError:
        return None
    return inverse / deviations if (inverse**2).sum(axis=0).max() < _MAX_INFLATION else None
