"""Mixed models for breeding data: BLUP, REML, Gibbs sampling and reliabilities."""

from gpustat._core.pickling import pickle_publicly
from gpustat.mixed._analysis.compare import LikelihoodRatio, likelihood_ratio_test
from gpustat.mixed._analysis.validation import CrossValidation
from gpustat.mixed._design.field import AR1
from gpustat.mixed._inference.gibbs import HalfT, InverseWishart
from gpustat.mixed._model import Model
from gpustat.mixed._relations.dosages import Dosages
from gpustat.mixed._relations.genotypes import Genotypes
from gpustat.mixed._relations.matrices import Covariance, Precision
from gpustat.mixed._relations.pedigree import Pedigree
from gpustat.mixed._relations.single_step import SingleStep
from gpustat.mixed._results.fit import Fit
from gpustat.mixed._results.fits import Fits
from gpustat.mixed._results.glmm.fit import GeneralizedFit
from gpustat.mixed._results.posterior import Posterior
from gpustat.mixed._results.scan import Scan
from gpustat.mixed._results.scans import Scans
from gpustat.mixed._results.simulation import Simulation
from gpustat.mixed._results.tables.summary import Summary

__all__ = [
    "AR1",
    "Covariance",
    "CrossValidation",
    "Dosages",
    "Fit",
    "Fits",
    "GeneralizedFit",
    "Genotypes",
    "HalfT",
    "InverseWishart",
    "LikelihoodRatio",
    "Model",
    "Pedigree",
    "Posterior",
    "Precision",
    "Scan",
    "Scans",
    "Simulation",
    "SingleStep",
    "Summary",
    "likelihood_ratio_test",
]
pickle_publicly(__name__)
