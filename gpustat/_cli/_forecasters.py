"""The options of the command `kalman` that say which model to fit."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import click

import gpustat

_AUTOMATIC = {"auto": "Auto", "auto-ets": "AutoETS", "auto-arima": "AutoARIMA", "theta": "Theta"}
_TRENDS = "level", "linear", "smooth", "constant"


class Models(NamedTuple):
    """The values of the options."""

    model: str | None
    ets: str | None
    arima: tuple[str, ...]
    trend: tuple[str, ...]
    seasonal: tuple[str, ...]
    cycle: bool
    box_cox: str | None

    def specification(self, period: int) -> Any:
        """What `kalman.fit` takes, for data with this many steps in a season."""
        kalman, candidates = gpustat.kalman, [*map(_arima, self.arima)]
        if self.trend or self.seasonal or self.cycle:
            seasonals, trends = list(map(_seasonal, self.seasonal)), self.trend or _TRENDS[:2]
            candidates += [kalman.Structural(trend, seasonals, self.cycle) for trend in trends]
        if sum(map(bool, (self.model, self.ets, candidates))) > 1:
            raise gpustat.InputError("--model and --ets cannot be combined with another model")
        if self.ets is not None:
            chosen = _ets(self.ets, period)
        else:
            chosen = candidates or getattr(kalman, _AUTOMATIC[self.model or "auto"])(period)
        if self.box_cox is None:
            return chosen
        return kalman.BoxCox(chosen, _power(self.box_cox), period=period if period > 1 else None)


def options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options, and pass them to the command as `models`."""

    @click.option("--model", type=click.Choice(_AUTOMATIC, False), help="An automatic model.")
    @click.option("--ets", metavar="E,T,S", help="Exponential smoothing, such as M,Ad,M.")
    @click.option("--arima", metavar="p,d,q[,P,D,Q,s]", multiple=True, help="An ARIMA model.")
    @click.option(
        "--trend", type=click.Choice(_TRENDS, False), multiple=True, help="A structural model."
    )
    @click.option(
        "--seasonal", metavar="PERIOD[:HARMONICS]", multiple=True, help="A seasonal for it."
    )
    @click.option("--cycle", is_flag=True, help="A damped cycle for it.")
    @click.option(
        "--box-cox", metavar="POWER|auto", help="Fit a power of the values; 0 is the log."
    )
    @wraps(command)
    def with_models(**given: Any) -> Any:
        models = Models._make(map(given.pop, Models._fields))
        return command(models=models, **given)

    return with_models


def describe(specification: Any) -> str:
    return "; ".join(
        map(repr, specification if isinstance(specification, list) else [specification])
    )


def _arima(text: str) -> Any:
    orders = [part.strip() for part in text.split(",")]
    if len(orders) not in (3, 7) or not all(order.isdecimal() for order in orders):
        raise gpustat.InputError(f"--arima must read like 1,1,1 or 0,1,1,0,1,1,12, not {text!r}")
    numbers = list(map(int, orders))
    return gpustat.kalman.ARIMA(numbers[:3], numbers[3:] or None)


def _ets(text: str, period: int) -> Any:
    if len(letters := [part.strip() for part in text.split(",")]) != 3:
        raise gpustat.InputError(f"--ets must read like A,N,N or M,Ad,M, not {text!r}")
    error, trend, seasonal = letters
    if period == 1 and seasonal.upper() in ("A", "M"):
        raise gpustat.InputError(f"--ets {text} has a season, so it needs a --period of 2 or more")
    return gpustat.kalman.ETS(error, trend, seasonal, period)


def _seasonal(text: str) -> Any:
    period, _, count = text.partition(":")
    try:
        return gpustat.kalman.Harmonics(float(period), int(count)) if count else float(period)
    except ValueError:
        raise gpustat.InputError(
            f"--seasonal must read like 12 or 365.25:3, not {text!r}"
        ) from None


def _power(text: str) -> float | None:
    try:
        return None if text.lower() == "auto" else float(text)
    except ValueError:
        raise gpustat.InputError(f"--box-cox must be a number or auto, not {text!r}") from None
