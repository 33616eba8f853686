"""Numbers such as -999 that stand for a missing value."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Floats, to_host
from gpustat._core.checks import real_array
from gpustat._errors import InputError, warn

# Codes that are hardly ever measurements, codes that can be, and codes that usually are.
_BLATANT = -99, -999, -9999, -99999, -99.9, -999.9, -9999.9, -99.99, -999.99
_NINES = *_BLATANT, -9, 99, 999, 9999, 99999
_SMALL = 0, -1
_IF_REAL = "if all numbers are real values, pass missing=[] (--missing nan)"


class MissingCodes:
    """The codes that the user `declared`, and the usual ones that must not be fitted by mistake."""

    def __init__(self, missing: Any) -> None:
        codes = to_host(real_array([] if missing is None else missing, "missing")).ravel()
        self.declared = codes[~np.isnan(codes)]
        self._nines: tuple[float, ...] = (
            _NINES if missing is None else _BLATANT * bool(len(self.declared))
        )
        self._small = _SMALL if missing is None else ()

    def is_declared(self, values: Any) -> Any:
        return _is_among(values, self.declared)

    def check_trait(self, values: Any, name: str) -> None:
        """Refuse a usual code that was not declared."""
        for code, count, is_clear in _outlying(values, (*self._nines, *self._small)):
            codes = [f"{each:g}" for each in (*self.declared, code)]
            argument = f"[{', '.join(codes)}]" if len(codes) > 1 else codes[0]
            message = (
                f"{name} is {code:g} in {count:,} record(s), far from its other values; if that "
                f"means missing, pass missing={argument} (--missing {code:g}); {_IF_REAL}"
            )
            if is_clear:
                raise InputError(message)
            warn(message)

    def check_required(self, values: Any, name: str) -> None:
        """Refuse a code where no value may be missing, as in a covariate.

        A declared code such as 0 is meant for the traits, and is often a real value elsewhere.
        """
        for code, _, is_clear in _outlying(values, (*self.declared, *self._nines)):
            if is_clear or (code in self.declared and abs(code) >= 999):
                _refuse(values, code, name)

    def check_new(self, values: Any, name: str, low: float, high: float) -> None:
        """Refuse a code in a covariate to predict from, which in the fit ran from low to high."""
        for code in (*self.declared, *(code for code in self._nines if code in _BLATANT)):
            if abs(code) >= 99 and not low <= code <= high and _is_among(values, [code]).any():
                _refuse(values, code, name)


def _refuse(values: Any, code: float, name: str) -> None:
    raise InputError(
        f"{name} is {code:g} in {_is_among(values, [code]).sum():,} record(s), which looks like a "
        f"code for missing, but {name} must not be missing; correct or drop those records; "
        f"{_IF_REAL} and give missing traits as NaN"
    )


def _is_among(values: Any, codes: Any) -> Any:
    """Compared in the values' precision, since -99.9 is another number in float32."""
    return np.isin(values, np.asarray(codes, values.dtype if values.dtype.kind == "f" else float))


def _outlying(values: Any, codes: tuple[float, ...]) -> list[tuple[float, int, bool]]:
    """Each code that is an outlying end of the values, its count, and whether it is clearly one."""
    if not len(values):
        return []
    ends = np.array([values.min(), values.max()])
    present = [code for code in dict.fromkeys(codes) if _is_among(ends, [code]).any()]
    if not present:
        return []
    # One code must not hide another by passing for an ordinary value.
    ordinary = values[np.isfinite(values) & ~_is_among(values, _BLATANT + _NINES[-3:])]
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
    if low >= 0 and (code in _BLATANT or (code == -9 and count > 1 and low < high)):
        return True
    # Beside a few values, 0 and -1 are one more: a dummy, or a contrast.
    if len(np.unique(others[:10_000])) < (5 if abs(code) < 9 else 2):
        return None
    gap = max(low - code, code - high)
    is_spike = count > 1 and abs(code - others.mean()) > 4 * deviation
    if gap > high - low or (is_spike and gap > 2 * deviation):
        return True
    return False if is_spike else None
