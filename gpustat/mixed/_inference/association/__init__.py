"""A test of each marker as one more fixed effect, at the fit's variances (Kang et al. 2010).

A marker's column x has the score x' P y, with the variance x' P x. The genome-wide threshold is the
largest statistic on data simulated from the fit, so it allows for both relatives and linkage.
"""

from gpustat.mixed._inference.association.carriers import Carriers
from gpustat.mixed._inference.association.driver import Estimation, MarkerTests, scan_markers

__all__ = ["Carriers", "Estimation", "MarkerTests", "scan_markers"]
