"""What each feature is tested for, as products of the feature with a permuted design."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats, gpu_of, to_host
from gpustat._core.checks import finite_array
from gpustat._errors import InputError
from gpustat.resample._kernels.features.arguments import MIN_DIVISOR, Regression, Score, Summary
from gpustat.resample._samples.ties import precision_of, storage_error


class Contrast:
    """The t of one predictor or the F of several, by Freedman and Lane's (1983) method.

    A feature is replaced by its residuals from the covariates, of length 1. Permuting those is the
    same as permuting the design, whose columns are orthonormal: bases of the predictors' residuals
    and of the covariates. The score is x / (x + `scale`), from 0 to 1, where x is t^2 or F.
    """

    def __init__(
        self,
        predictors: Floats,
        covariates: Floats,
        centred: bool,
        side: int,
        precision: Any = np.float64,
    ) -> None:
        """Unless `centred`, the model has no intercept, and the signs of the rows are flipped.

        `precision` is the type that a lone predictor was stored in.
        """
        (size, effects), first = predictors.shape, predictors[:, 0]
        self.given = np.column_stack([predictors, covariates])
        self.predictor_error = float(storage_error(first[None], first.std(), precision, np)[0])
        if effects > 1 and side < 0:
            raise InputError("F has no direction, so alternative cannot be 'less'")
        if centred:
            predictors = predictors - predictors.mean(axis=0)
            covariates = covariates - covariates.mean(axis=0)
        basis = _basis(covariates)
        if (df := size - basis.shape[1] - effects - centred) < 1:
            groups = f"{effects + 1:,} groups and " * (effects > 1)
            raise InputError(
                f"{size} samples are too few for {groups}{basis.shape[1]} covariate(s)"
            )
        tested, lengths = np.linalg.qr(predictors - basis @ (basis.T @ predictors))
        if (abs(lengths.diagonal()) <= 1e-9 * np.linalg.norm(predictors, axis=0)).any():
            what = "all of what is tested" if effects == 1 else "a difference between the groups"
            raise InputError(f"the covariates explain {what}; leave out the one that does")
        design = np.vstack([(tested * np.sign(lengths.diagonal())).T, basis.T])
        weights = np.full(size, effects / df)
        self.regression = Regression(np.ascontiguousarray(design), weights, effects, centred, 1)
        self.scale = df / effects
        self.score = Score(effects, 1.0, 0.0, -1.0, side if effects == 1 else 0)
        self.name = "F" if effects > 1 else "t" if centred else "one-sample t"

    @property
    def power(self) -> int:
        """The score rises with this power of the statistic."""
        return 2 if self.score.effects == 1 else 1

    @property
    def factors(self) -> int:
        """The products that one score needs."""
        return self.regression.powers * len(self.regression.design)

    def statistic(self, summary: Summary) -> Floats:
        return (summary.effect / np.sqrt(summary.variance)) ** (2 // self.power)

    def thresholds(self, summary: Summary, rounding: Floats) -> Floats:
        """The scores that a permutation must reach: the observed ones minus the tie tolerance.

        `rounding` is how far that can move a product.
        """
        effects, offset, linear, quadratic, side = self.score
        effect = summary.effect * side if side else abs(summary.effect)
        effect = effect - 2 * rounding * effects**0.5
        effect = effect if side else np.maximum(effect, 0)
        slack = 2 * rounding * (abs(linear) + (self.factors - effects) * abs(quadratic))
        divisor = offset + linear * summary.square_effect + slack * np.sign(effect)
        return effect * abs(effect) / np.maximum(divisor, MIN_DIVISOR)

    def statistic_of(self, scores: Floats) -> Floats:
        ratio = self.scale * np.abs(scores) / np.maximum(1 - np.abs(scores), 0)
        return np.sign(scores) * ratio ** (1 / self.power)

    def score_of(self, height: float) -> float:
        return height**self.power / (height**self.power + self.scale)


class WelchContrast(Contrast):
    """Welch's t needs each group's variance too, and so the product with the squared feature.

    With groups of one size it is the pooled t.
    """

    def __init__(self, is_later: Floats, side: int) -> None:
        m, n = int(is_later.sum()), int((1 - is_later).sum())
        if min(m, n) < 2:
            raise InputError(f"each group needs at least 2 samples, but they have {n} and {m}")
        super().__init__(is_later[:, None], np.empty((m + n, 0)), True, side)
        # The variance of the difference is a (q - s^2 / m) + b (1 - q - s^2 / n), where s and q are
        # the later group's sums of the feature and of its square.
        a, b, length = 1 / (m * (m - 1)), 1 / (n * (n - 1)), (m * n / (m + n)) ** 0.5
        weight = length**2 * (a / m + b / n)
        self.scale = 1 / (length**2 * weight)
        if m != n:
            offset, linear = (a * m + b * n) / (m + n) / weight, (a - b) * length / weight
            self.score = Score(1, offset, linear, 0.0, side)
            weights = length**2 * np.where(is_later, a, b)
            self.regression = self.regression._replace(weights=weights, powers=2)
        self.name = "Welch's t"


def contrast_of(groups: Any, covariates: Any, size: int, side: int, pooled: bool) -> Contrast:
    """The contrast that a test's arguments describe. If `pooled`, two groups share a variance."""
    others = np.empty((size, 0)) if covariates is None else _covariates(covariates, size)
    if groups is None:
        return Contrast(np.ones((size, 1)), others, False, side)
    predictors, is_binary = _predictors(groups, size)
    if is_binary and covariates is None and not pooled:
        return WelchContrast(predictors[:, 0], side)
    return Contrast(predictors, others, True, side, precision_of(groups))


def _predictors(groups: Any, size: int) -> tuple[Floats, bool]:
    """Numbers as one column, or indicators of all groups but the first; and if there are two."""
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
    if len(labels) == 1:
        raise InputError(
            "groups must be two or more labels or a numeric predictor, but holds 1 label; "
            "for one sample, leave it out"
        )
    if len(labels) > 2 and pd.api.types.is_numeric_dtype(column):
        return finite_array(column, "groups")[:, None], False
    return (codes[:, None] == np.arange(1, len(labels))).astype(float), len(labels) == 2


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
