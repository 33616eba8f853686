"""Traces the functions of a nonlinear model, whose last argument is a dict of named values."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from gpustat._backend import trace
from gpustat._errors import InputError

MAX_INFERRED_OBSERVED = 64


class Named(dict[str, Any]):
    """The `p` of a model's functions."""

    def __missing__(self, name: str) -> NoReturn:
        raise trace.TraceError(f"p has no {name!r}, only {list(self)}; add it to params")


def traced(
    function: Callable[..., Any], role: str, names: Sequence[str], *shapes: int | tuple[()]
) -> trace.Program:
    """`function(*arrays, p)` as a program that takes `p` as a vector in the order of `names`."""
    if not callable(function):
        raise InputError(f"{role} must be a function, not {type(function).__name__}")

    def of_arrays(*arrays: Any) -> Any:
        result = function(*arrays[:-1], Named(zip(names, arrays[-1], strict=True)))
        if result is None:
            raise trace.TraceError("it returns nothing")
        if isinstance(result, list | tuple):  # Like NumPy, take an array of one as a number.
            result = [np.ravel(entry)[0] if np.shape(entry) == (1,) else entry for entry in result]
        return np.atleast_1d(np.array(result, object))

    of_arrays.__name__ = role
    program = trace.record(of_arrays, *shapes, len(names))
    if program != trace.record(of_arrays, *shapes, len(names)):
        raise trace.TraceError(
            f"{role} gives another answer each time, but it is called only to record its "
            "arithmetic; take all randomness from the transition's noise, not from np.random"
        )
    return program


def traced_density(
    function: Callable[..., Any], names: Sequence[str], states: int, observed: int | None
) -> trace.Program:
    """Without `observed`, y has the fewest entries with which the function works.

    One entry would also be broadcast against a vector, whose length is then the one meant.
    """

    def attempt(size: int) -> trace.Program | trace.TraceError:
        try:
            return traced(function, "log_density", names, size, states, ())
        except trace.TraceError as error:
            return error

    def works(outcome: trace.Program | trace.TraceError) -> bool:
        return isinstance(outcome, trace.Program) and outcome.outputs == ((1,),)

    outcome = attempt(observed or 1)
    may_be_longer = works(outcome) or isinstance(
        getattr(outcome, "__cause__", None), LookupError | ValueError
    )
    if not observed and may_be_longer and not all(works(attempt(size)) for size in (3, 2, 1)):
        longer = map(attempt, range(2, max(MAX_INFERRED_OBSERVED, states) + 1))
        outcome = next(filter(works, longer), outcome)
    if isinstance(outcome, trace.TraceError):
        raise outcome
    require_output(outcome, "log_density", (1,), "one number; sum the variables' terms")
    return outcome


def require_output(program: trace.Program, role: str, shape: tuple[int, ...], what: str) -> None:
    if program.outputs != (shape,):
        raise InputError(f"{role} returns the shape {program.outputs[0]}, but must return {what}")
