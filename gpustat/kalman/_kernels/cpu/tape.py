"""What the mode SMOOTH leaves on the CPU for the backward pass, which pops it in reverse.

Each function returns the tape's new top.
"""

from typing import Any

from gpustat._backend.jit import inline
from gpustat._backend.simd import part, push, push_lower, stack


@inline
def push_observation(
    tape: Any, top: int, design: Any, innovation: Any, state: Any, root: Any, start: Any
) -> int:
    if root is None:
        top = push(tape, push(tape, top, design), state.gains)
    else:
        top = push(tape, push(tape, top, root.direction), state.covariances)
    scalars = stack(innovation.error, 2)
    scalars[0], scalars[1] = innovation.error, innovation.inverse
    top = push(tape, top, scalars)
    return top if start is None else push(tape, top, start[2])


@inline
def push_state(tape: Any, top: int, state: Any, root: Any, start: Any) -> int:
    top = push(tape, top, state.mean)
    top = push_lower(tape, top, state.cov) if root is None else push(tape, top, state.cov)
    return top if start is None else push(tape, top, start[0])


@inline
def push_rotation(tape: Any, top: int, wide: Any) -> int:
    """In square-root form, the orthogonal transformation that the prediction step applied."""
    return push(tape, top, part(wide, len(wide) // 2, len(wide)))
