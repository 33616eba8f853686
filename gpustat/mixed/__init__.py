"""Linear mixed models with pedigrees, solved from sparse mixed-model equations."""

from gpustat.mixed._fit import Fit
from gpustat.mixed._model import Model
from gpustat.mixed._pedigree import Pedigree

__all__ = ["Fit", "Model", "Pedigree"]
