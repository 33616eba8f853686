"""What the particle filter and particle MCMC both check and prepare."""

import numpy as np

from gpustat._backend.arrays import Floats, Integers, to_host
from gpustat._core.checks import choice, whole_number
from gpustat._errors import InputError
from gpustat.kalman._kernels.particles import cloud
from gpustat.kalman._models.covariances import diagonal
from gpustat.kalman._models.nonlinear.data import Values
from gpustat.kalman._models.nonlinear.model import Nonlinear
from gpustat.kalman._series.batch import Batch

MAX_PARTICLES = 2**30
SINGULAR = 1e-14  # The smallest eigenvalue of a matrix of correlations that is not singular.


def settings_for(particles: int, method: str, smooths: bool, key: int) -> cloud.Settings:
    is_auxiliary = choice(method, "method", ("bootstrap", "auxiliary")) == "auxiliary"
    particles = whole_number(particles, "particles", 1, MAX_PARTICLES)
    return cloud.Settings(particles, int(is_auxiliary), int(smooths), key)


def require_density(model: Nonlinear, batch: Batch, values: Values) -> None:
    """Refuse what would give every particle a weight of NaN."""
    if (cov := values.obs_cov) is not None:
        scale = np.sqrt(diagonal(cov))[..., None]
        if not scale.all() or np.linalg.eigvalsh(cov / scale / scale.mT).min() < SINGULAR:
            raise InputError(
                "obs_cov is singular, so y has no density by which to weigh the particles; give "
                "every observed variable an error of its own"
            )
    elif model.observed > 1 and model._log_density and "\nwhere " not in model._log_density.text:
        is_missing = np.isnan(to_host(batch.y))
        if (is_partial := is_missing.any(axis=2) & ~is_missing.all(axis=2)).any():
            series, step = np.argwhere(is_partial)[0]
            raise InputError(
                f"step {step} of series {series} is partly missing, which log_density must allow "
                "for; write each variable's term as np.where(np.isnan(y[k]), 0, term)"
            )


def first_totals(lengths: Integers) -> Floats:
    """Before the first step, the particles are as good as just resampled."""
    totals = np.zeros((len(lengths), cloud.TOTALS))
    totals[:, cloud.LENGTH] = lengths
    totals[:, cloud.MIN_ESS], totals[:, cloud.LOG_AHEAD] = np.inf, -np.inf
    return totals


def with_step_before(inputs: Floats, before: Floats | None = None) -> Floats:
    """(series or 1, 1 + time, inputs). A resumed filter first moves by the inputs `before` y."""
    before = np.zeros((1, inputs.shape[2])) if before is None or not before.size else before
    joined = np.empty((max(len(inputs), len(before)), 1 + inputs.shape[1], inputs.shape[2]))
    joined[:, 0], joined[:, 1:] = before, inputs
    return joined
