"""A test of each marker as one more fixed effect, at the fit's variances (Kang et al. 2010).

A marker's column x has the score x' P y, with the variance x' P x. The genome-wide threshold is the
largest statistic on data simulated from the fit, so it allows for both relatives and linkage.
"""

from typing import Any, NamedTuple

from gpustat.mixed._inference.association.carriers import Carriers
from gpustat.mixed._inference.association.driver import Estimation, MarkerTests, scan_markers

__all__ = ["Carriers", "Estimation", "MarkerTests", "scan_markers"]


class _OneTrait(NamedTuple):
    markers: Any
    null_distribution: Any
    method: str
    device: str


def score_markers(solution: Any, term: Any, genotypes: Any, *options: Any) -> _OneTrait:
    """The fields of the `Scan` of one trait, with no chromosome left out."""
    carriers = Carriers.of(solution.equations, term, genotypes)
    scores, method, _, device = scan_markers(solution, None, carriers, False, *options)
    markers = carriers.genotypes.markers.assign(effect=scores.effects, se=scores.errors)
    return _OneTrait(markers, scores.maxima[0] ** 0.5, method, device)
