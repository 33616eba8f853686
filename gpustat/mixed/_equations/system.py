"""The mixed-model equations at given variances: the few numbers that those variances decide."""

import numpy as np

from gpustat._backend.device import CPU
from gpustat.mixed._equations.equations import Equations
from gpustat.mixed._equations.precisions import Patterns, term_axes
from gpustat.mixed._equations.variances import Variances


def patterns_of(equations: Equations) -> Patterns:
    return equations.resident.get(CPU, Patterns, lambda: Patterns(equations))


class System:
    """C = W' inverse(R) W + the terms' priors.

    Attributes:
        axes: The eigenvectors of each term's G.
        precisions: The prior's along each of those axes; 0 for one without variance.
        pattern_precisions: inverse(R) for a record of weight 1, for each of the `patterns`.
    """

    def __init__(self, equations: Equations, variances: Variances) -> None:
        equations.require_independent_residuals("a stochastic or sampled method")
        self.equations, self.variances, self.patterns = equations, variances, patterns_of(equations)
        self.pattern_precisions = self.patterns.precisions(variances.matrices)
        unit, self.axes, self.precisions = (
            variances.matrices[equations.classes[0].name][0, 0],
            {},
            {},
        )
        for term in equations.terms:
            eigenvalues, axes = term_axes(term, variances.matrices[term.name] / unit)
            self.axes[term.name] = axes
            self.precisions[term.name] = 1 / np.where(eigenvalues > 0, unit * eigenvalues, np.inf)
