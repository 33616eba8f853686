"""The exceptions and warnings that users can catch."""

import sys
import warnings
from types import FrameType


class InputError(ValueError):
    """An argument or file is unusable. The message names the cause, and what to do.

    Examples
    --------
    >>> import gpustat
    >>> try:
    ...     gpustat.align.Scoring("BLOSUM62", gap_open=-11)
    ... except gpustat.InputError as error:
    ...     print("gap_open" in str(error))
    True
    """


class DeviceError(RuntimeError):
    """The device that was asked for cannot do the job.

    Examples
    --------
    >>> import gpustat
    >>> try:
    ...     gpustat.resample.bootstrap(([1, 2, 4],), "mean", device="cuda:99")
    ... except gpustat.DeviceError:
    ...     print("There is no such GPU.")
    There is no such GPU.
    """


class ConvergenceWarning(RuntimeWarning):
    """An iteration stopped before it reached its tolerance.

    Examples
    --------
    To make it an error within a block:

    >>> import warnings
    >>> import gpustat
    >>> with warnings.catch_warnings(action="error", category=gpustat.ConvergenceWarning):
    ...     fit = gpustat.kalman.fit(gpustat.kalman.ARIMA((0, 1, 1)), gpustat.datasets.nile())
    """


class DataWarning(UserWarning):
    """The job went on, but part of the data was left out, replaced or could not be analysed.

    Examples
    --------
    >>> import warnings
    >>> from gpustat import align
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     result = align.pairs(["MKUWC"], ["MKWC"], align.Scoring("BLOSUM62"))
    >>> caught[0].category.__name__  # BLOSUM62 has no U, so it was scored as X.
    'DataWarning'
    """


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Warn at the user's line, however deep in the package the cause was found."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith(
        ("gpustat.", "functools", "contextlib")
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
