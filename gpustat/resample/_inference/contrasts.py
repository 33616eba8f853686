"""What `max_t` tests each feature for, as products of the feature with a permuted design."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Array, Floats, gpu_of, to_host
from gpustat._backend.chunks import Chunk
from gpustat._backend.dask.payloads import Rebuilt
from gpustat._backend.device import Device
from gpustat._core.checks import finite_array
from gpustat._errors import InputError
from gpustat.resample._kernels.arguments import MIN_DIVISOR, Score
from gpustat.resample._samples.ties import (
    AVERAGED_GAIN,
    EPS,
    MIN_TOLERANCE,
    precision_of,
    storage_error,
)
from gpustat.resample._samples.units import Units
from gpustat.resample._schemes.arrangements import Arrangements, Shuffles, SignFlips


class Contrast(Rebuilt):
    """The t of a predictor in a regression, by Freedman and Lane's (1983) method.

    A feature is replaced by its residuals from the covariates, of length 1. Permuting those is the
    same as permuting the design, whose columns are orthonormal: the predictor's residuals, and a
    basis of the covariates. The score is t^2 / (t^2 + `scale`), from 0 to 1.
    """

    def __init__(
        self,
        predictor: Floats,
        covariates: Floats,
        centred: bool,
        side: int,
        device: Device,
        precision: Any = np.float64,
    ) -> None:
        """Unless `centred`, the model has no intercept, and the signs of the rows are flipped.

        `precision` is the type that the predictor was stored in.
        """
        self.centred, self.device = centred, device
        self._predictor_error = float(
            storage_error(predictor[None], predictor.std(), precision, np)[0]
        )
        if centred:
            predictor = predictor - predictor.mean()
            covariates = covariates - covariates.mean(axis=0)
        basis = _basis(covariates)
        residuals = predictor - basis @ (basis.T @ predictor)
        self.scale: float = len(predictor) - basis.shape[1] - 1 - centred
        if self.scale < 1:
            raise InputError(
                f"{len(predictor)} samples are too few for {basis.shape[1]} covariate(s)"
            )
        if (length := np.linalg.norm(residuals)) <= 1e-9 * np.linalg.norm(predictor):
            raise InputError(
                "the covariates explain all of what is tested; leave out the one that does"
            )
        self.design = np.column_stack([residuals / length, basis])
        self.score = Score(offset=1.0, linear=0.0, quadratic=-1.0, side=float(side))
        self._design = device.put(self.design)
        self.name = "t" if centred else "one-sample t"

    def standardised(self, values: Array) -> tuple[Array, Array]:
        """From (features, samples): the residuals at length 1, and their root mean square."""
        xp, basis = self.device.xp, self._design[:, 1:]
        largest = xp.maximum(values.max(axis=1), -values.min(axis=1))[:, None]
        features = values - values.mean(axis=1, keepdims=True) if self.centred else values.copy()
        features /= largest
        if self.centred:  # The first mean was rounded to the digits of the values.
            features -= features.mean(axis=1, keepdims=True)
        if basis.size:
            features -= features @ basis @ basis.T
        length = xp.sqrt(xp.einsum("ij,ij->i", features, features))
        features /= length[:, None]
        return features, length * largest[:, 0] / len(basis) ** 0.5

    def rounding(self, values: Array, spread: Array, precision: Any) -> Array:
        """How far rounding can move a standardised feature's product with the design.

        That is infinite for a feature that is constant, or that the covariates explain.
        """
        xp, size = self.device.xp, values.shape[1]
        lowest, highest = values.min(axis=1), values.max(axis=1)
        arithmetic = (
            EPS * (xp.maximum(highest, -lowest) / spread + size) + MIN_TOLERANCE / size**0.5
        )
        storage = storage_error(values, spread, precision, xp)
        rounding = arithmetic + AVERAGED_GAIN * (storage + self._predictor_error) / size**0.5
        return xp.where((lowest < highest) & (arithmetic < 0.01) & (storage < 1), rounding, np.inf)

    def factors(self, features: Array, designs: Array) -> list[tuple[Array, Array]]:
        """The pairs of matrices whose products the score needs. `designs` come from `Designs`."""
        return [(features, design) for design in designs]

    def t(self, features: Array) -> Array:
        effect = features @ self._design[:, 0]
        errors = features - effect[:, None] * self._design[:, 0]
        return effect * (self.scale / (errors * errors).sum(axis=1)) ** 0.5

    def thresholds(self, features: Array, rounding: Array) -> Array:
        """The scores that a permutation must reach: the observed ones minus the tie tolerance."""
        xp, (offset, linear, quadratic, side) = self.device.xp, self.score
        effect, *others = (
            x @ design[0] for x, design in self.factors(features, self._design.T[:, None])
        )
        effect = (effect * side if side else abs(effect)) - 2 * rounding
        effect = effect if side else xp.maximum(effect, 0)
        divisor = offset + sum(other * (linear + quadratic * other) for other in others)
        divisor += 2 * rounding * (abs(linear) + len(others) * abs(quadratic)) * xp.sign(effect)
        return effect * abs(effect) / xp.maximum(divisor, MIN_DIVISOR)

    def t_of_scores(self, scores: Floats) -> Floats:
        return np.sign(scores) * np.sqrt(
            self.scale * np.abs(scores) / np.maximum(1 - np.abs(scores), 0)
        )


class WelchContrast(Contrast):
    """Welch's t needs each group's variance too, and so the product with the squared feature.

    With groups of one size it is the pooled t.
    """

    def __init__(self, is_later: Floats, side: int, device: Device) -> None:
        super().__init__(is_later, np.empty((len(is_later), 0)), True, side, device)
        self._groups = [device.put(np.flatnonzero(is_later == label)) for label in (1, 0)]
        m, n = map(len, self._groups)
        if min(m, n) < 2:
            raise InputError(f"each group needs at least 2 samples, but they have {n} and {m}")
        # The variance of the difference is a (q - s^2 / m) + b (1 - q - s^2 / n), where s and q are
        # the later group's sums of the feature and of its square.
        a, b, length = 1 / (m * (m - 1)), 1 / (n * (n - 1)), (m * n / (m + n)) ** 0.5
        weight = length**2 * (a / m + b / n)
        self.scale = 1 / (length**2 * weight)
        if m != n:
            offset, linear = (a * m + b * n) / (m + n) / weight, (a - b) * length / weight
            self.score = Score(offset, linear, quadratic=0.0, side=float(side))
        self.name = "Welch's t"

    def factors(self, features: Array, designs: Array) -> list[tuple[Array, Array]]:
        squares = [(features * features, designs[0])] if self.score.linear else []
        return [(features, designs[0]), *squares]

    def t(self, features: Array) -> Array:
        x, y = (features.take(group, axis=1) for group in self._groups)
        variance = x.var(axis=1, ddof=1) / x.shape[1] + y.var(axis=1, ddof=1) / y.shape[1]
        return (x.mean(axis=1) - y.mean(axis=1)) / variance**0.5


class Designs(Rebuilt):
    """The design under each arrangement of the units."""

    def __init__(
        self, contrast: Contrast, given: Floats, units: Units, key: int, n_resamples: float
    ) -> None:
        """`given` is the user's design. Its equal rows share a label, which saves arrangements."""
        self._device = device = contrast.device
        self.arrangements: Arrangements
        self._units = device.put(units.of)
        if not contrast.centred:
            self.arrangements = SignFlips(units.count, key, n_resamples, device)
            self._patterns, self._positions = device.put(contrast.design.T), None
            return
        members = units.member_matrix("max_t")
        _, firsts, labels = np.unique(
            given[members].reshape(units.count, -1), axis=0, return_index=True, return_inverse=True
        )
        self.arrangements = Shuffles(
            labels.ravel().astype(np.int32), units.bounds, key, n_resamples, device
        )
        self._patterns = device.put(contrast.design.T[:, members[firsts]])
        self._positions = device.put(np.argsort(members, axis=None) % members.shape[1])

    def __call__(self, chunk: Chunk) -> Array:
        """As (columns, permutations, samples)."""
        labels = self.arrangements.table(chunk).take(self._units, axis=1)
        if self._positions is None:
            return self._patterns[:, None] * (1.0 - 2.0 * labels)
        positions = labels.astype(np.int64) * self._patterns.shape[2] + self._positions
        return self._patterns.reshape(len(self._patterns), -1).take(positions, axis=1)


def contrast_of(
    groups: Any, covariates: Any, size: int, side: int, device: Device
) -> tuple[Contrast, Floats]:
    """The contrast that the arguments of `max_t` describe, and the design before any centring."""
    others = np.empty((size, 0)) if covariates is None else _covariates(covariates, size)
    if groups is None:
        return Contrast(np.ones(size), others, False, side, device), others
    predictor, is_binary = _predictor(groups, size)
    given = np.column_stack([predictor, others])
    if is_binary and covariates is None:
        return WelchContrast(predictor, side, device), given
    return Contrast(predictor, others, True, side, device, precision_of(groups)), given


def _predictor(groups: Any, size: int) -> tuple[Floats, bool]:
    import pandas as pd

    if np.shape(groups) != (size,):
        raise InputError(
            f"groups must have an entry for each of the {size:,} rows of values, which are "
            f"samples x features, but has the shape {np.shape(groups)}"
        )
    column = pd.Series(groups if gpu_of(groups) is None else to_host(groups)).infer_objects()
    codes, labels = pd.factorize(column, sort=True)
    if codes.min() < 0:
        raise InputError(f"groups[{codes.argmin()}] is missing; leave that sample out")
    if len(labels) == 2:
        return codes.astype(float), True
    if len(labels) == 1 or not pd.api.types.is_numeric_dtype(column):
        raise InputError(
            f"groups must be two labels or a numeric predictor, but holds {len(labels)} label(s); "
            "for one sample, leave it out"
        )
    return finite_array(column, "groups"), False


def _covariates(covariates: Any, size: int) -> Floats:
    """A frame's text and categories become indicators of all but their first level."""
    import pandas as pd

    if isinstance(covariates, pd.DataFrame | pd.Series):
        frame = pd.DataFrame(covariates).infer_objects()
        if (missing := frame.isna().any()).any():
            raise InputError(f"the covariate {missing.idxmax()!r} has a missing value")
        covariates = pd.get_dummies(frame, drop_first=True, dtype=float).astype(float)
    matrix = finite_array(covariates, "covariates")
    if matrix.ndim not in (1, 2) or len(matrix) != size:
        raise InputError(
            f"covariates need a row for each of the {size:,} samples, but have shape {matrix.shape}"
        )
    return matrix.reshape(size, -1)


def _basis(columns: Floats) -> Floats:
    """Orthonormal columns with the same span; constant and redundant ones add nothing."""
    varied = columns[:, np.ptp(columns, axis=0) > 0]
    if not varied.size:
        return varied
    basis, weights, _ = np.linalg.svd(varied / np.linalg.norm(varied, axis=0), full_matrices=False)
    return basis[:, weights > 1e-9 * weights[0]]
