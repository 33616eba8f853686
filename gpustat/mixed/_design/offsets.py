"""What a formula adds to the linear predictor without a coefficient."""

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Floats
from gpustat._errors import InputError
from gpustat.mixed._design.matrix import Design
from gpustat.mixed._design.missing import MissingCodes


class Offset:
    """The sum of one trait's `offset(...)` terms, each given as a formula of one column."""

    def __init__(self, formulas: tuple[str, ...], missing: MissingCodes) -> None:
        self._designs = [Design(formula, missing) for formula in formulas]
        self.variables = [name for design in self._designs for name in design.variables]

    def __call__(self, frame: pd.DataFrame) -> Floats:
        total = np.zeros(len(frame))
        for design in self._designs:
            matrix = design.matrix(frame)
            if len(design.labels) != 1 or design.labels[0].endswith("]"):
                raise InputError(f"an offset must be one number a row, not {design.labels[:3]}")
            total += matrix.toarray()[:, 0]
        return total
