"""The exceptions and warnings that users can catch."""

import sys
import warnings
from types import FrameType


class InputError(ValueError):
    """An argument or file is unusable. The message names the place and the mend."""


class DeviceError(RuntimeError):
    """The device that was asked for cannot do the job."""


class ConvergenceWarning(RuntimeWarning):
    """An iteration stopped before it reached its tolerance."""


class DataWarning(UserWarning):
    """The job went on, but part of the data was left out, replaced or could not be analysed."""


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Warn at the user's line, however deep in the package the cause was found."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith(("gpustat.", "functools")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
