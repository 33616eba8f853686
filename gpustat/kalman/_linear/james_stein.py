"""The James-Stein estimator, and the state filter built on it (Manton et al. 1998)."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from gpustat._backend.arrays import Array, Floats, to_host
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import use
from gpustat._backend.prediction import Effort
from gpustat._core.checks import finite_array, real_array
from gpustat._core.labels import labels_of, match_labels
from gpustat._core.status import report
from gpustat._core.types import Data, DeviceChoice, ResultArray
from gpustat._errors import InputError
from gpustat.kalman._kernels.system import Outputs
from gpustat.kalman._linear.arguments import begin
from gpustat.kalman._linear.plan import FilterPlan
from gpustat.kalman._models.covariances import are_invalid, diagonal
from gpustat.kalman._models.matrices import Matrices, during
from gpustat.kalman._models.state_space import StateSpace
from gpustat.kalman._results.delivery import deliver
from gpustat.kalman._results.shrunk import JamesSteinResult
from gpustat.kalman._series.batch import Columns
from gpustat.kalman._series.types import (
    ColumnNames,
    Observations,
)

if TYPE_CHECKING:
    import pandas as pd

_MIN_SINGULAR_VALUE = 1e-7  # Of the whitened design, with columns of unit length.
_STATUS_MESSAGES = {
    "not finite": "y holds an infinity or the filter overflowed, so the results are NaN"
}


class _Estimators(NamedTuple):
    """For each kind of row: its least-squares matrix, information and shrinkage constant."""

    solver: Floats
    information: Floats
    constant: Floats


def james_stein(
    model: StateSpace,
    y: Observations,
    *,
    series: Hashable = None,
    time: Hashable = None,
    values: ColumnNames = None,
    device: DeviceChoice = None,
) -> JamesSteinResult:
    """Estimate the states by a filter that survives wrong dynamics.

    It shrinks each row's least-squares estimate x of the m states towards the prediction from the
    last step::

        P = (Z' H^-1 Z)^-1              x = P Z' H^-1 (y - d)
        p = trace(P) / the largest eigenvalue of P
        k = max(0, min(m - 2, 2 (p - 2)))              g = x - prediction
        estimate = prediction + max(0, 1 - k / (g' P^-1 g)) g
        next prediction = c + T estimate

    If p is above 2, its total squared error is below that of least squares whatever the true
    dynamics, and otherwise it equals least squares. The risk of this form is tested, but the form
    has not been compared with the text of the paper.

    A row with gaps uses the variables that it has, or the prediction if those are too few. With a
    diffuse start, the first row is not shrunk.

    Parameters
    ----------
    model : StateSpace
        Its design must have full column rank, and H must be positive definite. Q is not used.
    y, series, time, values
        The data, as in `loglik`.
    device : str, optional
        Where to run: "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    JamesSteinResult
        The estimates, which have no variances.

    References
    ----------
    Manton, Krishnamurthy and Poor (1998), James-Stein state filtering algorithms, IEEE Transactions
    on Signal Processing 46, 2431-2447.

    Examples
    --------
    >>> import numpy as np
    >>> from gpustat import kalman
    >>> eye = np.eye(4)
    >>> model = kalman.StateSpace(transition=eye, design=eye, state_cov=eye, obs_cov=eye)
    >>> kalman.james_stein(model, [[[1, 2, 0, 1], [2, 2, 1, 2]]]).mean.round(2)
    array([[[1.  , 2.  , 0.  , 1.  ],
            [1.33, 2.  , 0.33, 1.33]]])
    """
    with begin(model, y, device, Columns(series, time, values), keeps_states=True) as (plan, batch):
        steps, states = plan.steps, plan.structure.reported
        out = plan.outputs(steps, (states, states, 1))
        is_finite = np.empty(len(batch.y), bool)

        def work(
            plan: FilterPlan, chunk: Chunk, rows: Array, part: Outputs, are_finite: Array
        ) -> None:
            xp, matrices = plan.device.xp, during(plan.source.matrices(chunk.rows), slice(steps))
            kinds, estimators = _estimators(matrices, to_host(xp.isnan(rows)))
            first = matrices.initial_mean * (np.nan if plan.structure.diffuse_states else 1)
            system = matrices.transition, matrices.state_intercept, matrices.obs_intercept, first
            arrays = plan.device.put_all(
                [*system, *(array[:, None] for array in estimators), kinds]
            )
            plan.kernels.shrink_series(
                tuple(arrays), rows, part.mean, part.var, part.innovations, chunk
            )
            are_finite[...] = ~xp.isinf(rows).any(axis=(1, 2))
            plan.blank_past_ends(chunk.rows, part)

        scratch = 32 * steps * (model.observed + states) ** 2
        plan.run(work, "James-Stein filter", out, is_finite, effort=4, scratch=lambda _: scratch)
        plan.blank(~is_finite, out)
        arrays = {"mean": out.mean, "observed_only": out.var, "weight": out.innovations[:, :, 0]}
        status = report((~is_finite).astype(int), _STATUS_MESSAGES, "series")
        return JamesSteinResult(
            **deliver(plan.device, batch.layout, **arrays), status=batch.layout.restore(status)
        )


def shrink(
    x: Data, cov: ArrayLike = 1.0, target: ArrayLike = 0.0, *, device: DeviceChoice = None
) -> "ResultArray | pd.DataFrame | pd.Series":
    """Estimate a mean from one draw of N(mean, cov), by the positive-part James-Stein rule.

    Parameters
    ----------
    x : array_like
        The draw, of shape (values,), or a batch of them as (problems, values).
    cov : float or array_like
        One variance for all the values, one for each, or their covariance matrix.
    target : float or array_like
        What to shrink towards: a number, or an array like `x` or like one of its rows.
    device : str, optional
        Where to run: "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    ndarray, Series or DataFrame
        The estimate, with the shape and the labels of `x`.

    References
    ----------
    James and Stein (1961), Estimation with quadratic loss, Proceedings of the Fourth Berkeley
    Symposium 1, 361-379.

    Examples
    --------
    >>> from gpustat import kalman
    >>> kalman.shrink([1.0, -1.0, 1.0, 1.0])
    array([ 0.5, -0.5,  0.5,  0.5])
    """
    cov, target = _labelled_like(x, cov, "cov", is_square=True), _labelled_like(x, target, "target")
    values, cov = real_array(x, "x"), finite_array(cov, "cov")
    if values.ndim not in (1, 2) or cov.shape not in [values.shape[-1:] * n for n in range(3)]:
        raise InputError(
            f"x has shape {values.shape} and cov {cov.shape}, but they must be (values,) or "
            "(problems, values), and (), (values,) or (values, values)"
        )
    size, target = values.shape[-1], finite_array(target, "target")
    if target.shape not in ((), (size,), values.shape):
        raise InputError(f"target has shape {target.shape}, but x has {values.shape}")
    if not (np.diagonal(cov) if cov.ndim == 2 else cov).min() > 0:
        raise InputError("the variances in cov must be positive")
    effort = Effort(20 * values.size, values.size, 16 * values.size, 8)
    with use(device, values, effort=effort) as selected:
        xp, centre = selected.xp, selected.put(target)
        difference = selected.put(values) - centre
        if cov.ndim == 2:
            whitener, spectrum = (
                _whiteners(cov[None], "cov")[0],
                np.linalg.eigvalsh(cov).astype(float),
            )
            white = difference @ selected.put(whitener.T)
        else:
            white, spectrum = difference / selected.put(np.sqrt(cov)), np.broadcast_to(cov, size)
        white *= white
        distance = xp.maximum(white.sum(axis=-1, keepdims=True), np.finfo(float).tiny)
        shrinkage = xp.minimum(distance, float(_constant(spectrum))) / distance
        difference *= 1 - shrinkage
        difference += centre
        estimate = selected.deliver(difference)
    return cast("pd.Series", x) * 0.0 + estimate if hasattr(x, "iloc") else estimate


def _labelled_like(x: Any, value: Any, name: str, is_square: bool = False) -> Any:
    """`value` in the order of x's labels, if both have labels."""
    if labels_of(x) is None or labels_of(value) is None:
        return value
    rows = x.axes[-1] if is_square or value.ndim == 1 else x.index
    value = match_labels(value, rows, name, "x")
    return value if value.ndim == 1 else match_labels(value.T, x.axes[-1], name, "x").T


def _constant(spectrum: Floats) -> Floats:
    """The shrinkage constant, from the eigenvalues of the estimate's covariance."""
    dimension = spectrum.sum(axis=-1) / spectrum.max(axis=-1)
    return np.minimum(spectrum.shape[-1] - 2, 2 * (dimension - 2)).clip(0)


def _whiteners(cov: Floats, name: str) -> Floats:
    """Matrices W with W cov W' = I."""
    if (diagonal(cov) > 0).all() and not are_invalid(cov).any():
        scale = np.sqrt(diagonal(cov))[..., None]
        values, vectors = np.linalg.eigh(cov / scale / scale.mT)
        if values.min(initial=1) > _MIN_SINGULAR_VALUE**2:
            return (vectors / scale / np.sqrt(values[..., None, :])).mT
    raise InputError(f"{name} must be positive definite: an exact observation cannot be shrunk")


def _estimators(matrices: Matrices, missing: Any) -> tuple[Array, _Estimators]:
    """Each row's kind, and the estimators. Rows of a kind have one design, H and set of gaps."""
    leading = np.broadcast_shapes(matrices.design.shape[:2], matrices.obs_cov.shape[:2])
    design, errors = (
        np.broadcast_to(array, leading + array.shape[2:]).reshape(-1, *array.shape[2:])
        for array in (matrices.design, matrices.obs_cov)
    )
    complete = _least_squares(design, errors)
    if np.isnan(complete.solver).any():
        raise InputError(
            "the James-Stein filter needs each row of y to determine the state, but the design "
            "does not have full column rank; use kalman.filter, or observe more variables"
        )
    kinds = np.broadcast_to(np.arange(len(design)).reshape(leading), missing.shape[:2]).copy()
    has_gaps = missing.any(axis=2)
    keys = np.column_stack([kinds[has_gaps], missing[has_gaps]])
    keys, gap_kinds = np.unique(keys, axis=0, return_inverse=True)
    kinds[has_gaps] = len(design) + gap_kinds.ravel()
    is_observed = keys[:, 1:, None] == 0
    partial = _least_squares(
        design[keys[:, 0]] * is_observed,
        np.where(is_observed & is_observed.mT, errors[keys[:, 0]], np.eye(missing.shape[2])),
    )
    return kinds, _Estimators._make(map(np.concatenate, zip(complete, partial, strict=True)))


def _least_squares(design: Floats, errors: Floats) -> _Estimators:
    """The solver is NaN where the design lacks full column rank."""
    whiteners = _whiteners(errors, "for the James-Stein filter, obs_cov")
    white = whiteners @ design
    lengths = np.linalg.norm(white, axis=1, keepdims=True)
    lengths[lengths == 0] = 1
    left, values, right = np.linalg.svd(white / lengths, full_matrices=False)
    has_rank = (values > _MIN_SINGULAR_VALUE).sum(axis=1) == design.shape[2]
    cov_root = right.mT / lengths.mT / np.where(has_rank[:, None], values, 1)[:, None]
    solver = np.where(has_rank[:, None, None], cov_root @ left.mT @ whiteners, np.nan)
    constant = _constant(np.linalg.svd(cov_root, compute_uv=False) ** 2)
    return _Estimators(solver, white.mT @ white, constant[:, None, None])
