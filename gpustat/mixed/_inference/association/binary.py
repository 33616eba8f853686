"""The tails of a binary trait's scores, by the saddlepoint approximation.

With few cases or a rare allele the score is skewed, and normal p-values are far too small. As in
SAIGE (Zhou et al. 2018), it is taken as a sum of independent records, scaled to the variance that
it has in the mixed model.
"""

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from gpustat._backend.arrays import Floats, Integers, to_host
from gpustat._backend.device import Device
from gpustat.mixed._inference.association.carriers import Carriers
from gpustat.mixed._inference.association.scores import Scores, by_blocks
from gpustat.mixed._inference.glmm.modes import ModeSolution
from gpustat.mixed._kernels.saddlepoint.twins import KERNELS

NEARLY_NORMAL = 2.0  # A statistic within this keeps its normal p-value (Dey et al. 2017).
MIN_PROBABILITY = 1e-12


def corrected(
    scores: Scores, model: ModeSolution, carriers: Carriers, positions: Integers, device: Device
) -> Scores:
    """The scores with errors such that each effect over its error gives the corrected p-value."""
    deviates = abs(scores.effects / scores.errors)[:, 0]
    if not len(far := np.flatnonzero(deviates > NEARLY_NORMAL)):
        return scores
    (fixed,), weights = model.equations.fixed, model.equations.records.weights
    device.require(
        24 * np.prod(fixed.matrix.shape), "the fixed effects of a binary scan", "drop some"
    )
    means, roots = model.mean.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY), weights[:, None] ** 0.5
    basis = np.linalg.qr(roots * fixed.matrix[:, ~fixed.is_aliased].toarray())[0]
    trials = (model.family.trials * model.family.weights).clip(MIN_PROBABILITY)
    # What a success adds to the score for each copy, which is 1 under the logit link.
    factors = np.sqrt(weights / (trials * means * (1 - means)))
    onto_basis, basis, factors, means, trials, targets = device.put_all(
        [roots * basis, (basis / roots).T, factors, means, trials, deviates[far]]
    )
    markers, squares = (
        carriers.markers(positions[far], device)[0],
        device.xp.empty((len(far), 2, 2)),
    )

    def work(rows: slice) -> None:
        columns = carriers.on_records(markers.block(rows), device)
        columns = (columns - columns @ onto_basis @ basis) * factors
        squares[rows] = KERNELS.on(device).solve(columns, means, trials, targets[rows])

    by_blocks(work, markers, 2 * len(weights), device)
    errors = scores.errors.copy()
    errors[far, 0] *= deviates[far] / equivalent_deviates(to_host(squares))
    return scores._replace(errors=errors)


def equivalent_deviates(squares: Floats) -> Floats:
    """The normal deviates that have the p-values of both tails, from each one's w^2 and v^2.

    Barndorff-Nielsen's formula fails at the edge of the score's range, where Chernoff's bound is
    exact, so each tail takes the smaller.
    """
    w, v = np.sqrt(np.moveaxis(squares, -1, 0).clip(1e-300))
    tails = np.minimum(log_ndtr(-w - np.log(v / w) / w), -(w**2) / 2)
    both = np.logaddexp(tails[:, 0], tails[:, 1]).clip(max=np.log(0.999))
    return -ndtri_exp(both - np.log(2))
