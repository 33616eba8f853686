"""Numbers such as -999 that stand for a missing value."""

from itertools import compress
from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats, to_host
from gpustat._core.checks import real_array
from gpustat._errors import InputError, warn

# Runs of nines such as 99, -999 and 9999.99, and -9. Those of _BLATANT are hardly ever measured.
_RUNS = [
    round(10.0**digits - 0.1**places, places) for digits in range(2, 10) for places in range(4)
]
_BLATANT = *(-run for run in _RUNS), *(run for run in _RUNS if run >= 999)
_NINES = *_BLATANT, -9, 99, 99.9, 99.99
_SMALL = 0, -1  # Codes that are usually measurements.
_IF_REAL = "if it is a real value, add NaN to missing= (--missing nan)"


class MissingCodes:
    """The codes that the user `declared`, and the usual ones that must not be fitted by mistake.

    An empty list, or one with NaN in it, says that all other numbers are real values. So is 0
    among counts.
    """

    def __init__(self, missing: Any, is_counted: bool = False) -> None:
        codes = to_host(real_array([] if missing is None else missing, "missing")).ravel()
        self.declared = codes[~np.isnan(codes)]
        is_checked = missing is None or 0 < len(self.declared) == len(codes)
        self._nines = _NINES if is_checked else ()
        self._small = _SMALL if is_checked and not is_counted else ()

    def is_declared(self, values: Any) -> Any:
        return _is_among(values, self.declared)

    def check_trait(self, values: Any, name: str) -> None:
        """Refuse a usual code that was not declared."""
        for code, count, is_clear in _outlying(values, (*self._nines, *self._small)):
            codes = [f"{each:.12g}" for each in (*self.declared, code)]
            argument = f"[{', '.join(codes)}]" if len(codes) > 1 else codes[0]
            message = (
                f"{name} is {codes[-1]} in {count:,} record(s), far from its other values; if that "
                f"means missing, pass missing={argument} (--missing {codes[-1]}); {_IF_REAL}"
            )
            if is_clear:
                raise InputError(message)
            warn(message)

    def is_gap(self, values: Any) -> Any:
        """Where a covariate has a declared code that `check_required` would refuse."""
        outlying = _outlying(values[~np.isnan(values)], tuple(self.declared))
        return _is_among(
            values, [code for code, _, is_clear in outlying if is_clear or abs(code) >= 999]
        )

    def check_required(self, values: Any, name: str, fitted: tuple[float, ...] = ()) -> None:
        """Refuse a code where no value may be missing, as in a covariate.

        A declared code such as 0 is meant for the traits, and is often a real value elsewhere.

        Args:
            fitted: For new data, the least and greatest value in the fit, which are real.
        """
        codes = *self.declared, *self._nines
        if fitted:
            codes = tuple(code for code in codes if not fitted[0] <= code <= fitted[1])
            values = np.append(values, _like(values, fitted))
        for code, count, is_clear in _outlying(values, codes):
            if is_clear or (code in self.declared and abs(code) >= 999):
                raise InputError(
                    f"{name} is {code:.12g} in {count:,} record(s), which looks like a code for "
                    f"missing, but {name} must not be missing; correct or drop those records; "
                    f"{_IF_REAL}, and do not list it there"
                )


def _like(values: Any, numbers: Any) -> Any:
    """The numbers in the values' precision, since -99.9 is another number in float32."""
    return np.asarray(numbers, np.result_type(values, 1.0))


def _is_among(values: Any, codes: Any) -> Any:
    return np.isin(values, _like(values, codes))


def _outlying(values: Any, codes: tuple[float, ...]) -> list[tuple[float, int, bool]]:
    """Each code that is an outlying end of the values, its count, and whether it is clearly one."""
    if not len(values):
        return []
    ends = np.array([values.min(), values.max()])
    is_end = np.isin(_like(ends, codes), ends)
    present = list(dict.fromkeys(compress(codes, is_end)))
    if not present:
        return []
    # One code must not hide another by passing for an ordinary value.
    ordinary = values[np.isfinite(values) & ~_is_among(values, _BLATANT)]
    outliers = []
    for code in present:
        others = ordinary[~_is_among(ordinary, [code])].astype(np.float64)
        count = int(_is_among(values, [code]).sum())
        if len(others) and (is_clear := _is_clear_code(code, count, others)) is not None:
            outliers.append((code, count, is_clear))
    return outliers


def _is_clear_code(code: float, count: int, others: Floats) -> bool | None:
    """True for a code apart from the others, False for a spike in their tail, and else None."""
    low, high, deviation = others.min(), others.max(), others.std()
    gap = max(low - code, code - high)
    if low >= 0 and (code <= -99 or (code == -9 and low < high and (count > 1 or gap > deviation))):
        return True
    # Beside a few values, 0 and -1 are one more: a dummy, or a contrast.
    if len(np.unique(others[:10_000])) < (5 if abs(code) < 9 else 2):
        return None
    is_spike = count > 1 and abs(code - others.mean()) > 4 * deviation
    if gap > high - low or (is_spike and gap > 2 * deviation):
        return True
    return False if is_spike else None
